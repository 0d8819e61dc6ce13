"""Takes things away from the calling process, as a container would. These raise OSError without the rights."""

import ctypes
import errno
import os
import platform
import struct

_libc = ctypes.CDLL(None, use_errno=True)
_SYSTEM_CALLS = {
    "x86_64": {"process_vm_readv": 310, "process_vm_writev": 311, "memfd_create": 319, "shmget": 29, "shmat": 30},
    "aarch64": {"process_vm_readv": 270, "process_vm_writev": 271, "memfd_create": 279, "shmget": 194, "shmat": 196},
}
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2
_LOAD_NUMBER, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _FAIL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(*arguments):
    _check(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])))


def forbid(*names):
    """From now on these system calls fail with EPERM in this thread."""
    program = [(_LOAD_NUMBER, 0, 0, 0)]
    for name in names:
        program += [
            (_JUMP_IF_EQUAL, 0, 1, _SYSTEM_CALLS[platform.machine()][name]),
            (_RETURN, 0, 0, _FAIL | errno.EPERM),
        ]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    _prctl(_NO_NEW_PRIVILEGES, 1)
    _prctl(_SET_SECCOMP, _FILTER, ctypes.addressof(header))


def with_own_shm(size):
    """A command's prefix that gives it a private /dev/shm of this size."""
    mount = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"'
    return ["unshare", "--mount", *["--map-root-user"] * (os.getuid() != 0), "sh", "-c", mount, "sh"]
