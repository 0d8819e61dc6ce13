"""Spreads an MPI job over several hosts that all lie on this machine.

A host has its own name, network, IPC and /dev/shm, so ranks share memory within it and speak TCP to the other hosts.
The hosts hang on a bridge, which the launcher's own host holds. All of that is inside namespaces that belong to the
job: no packet leaves them, and the kernel takes everything down when the job's first process ends.

As a script, this file first plays `_isolate`, which starts it again as `_build`.
"""

import functools
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

_HEAD, _WIRE = "head", "wire"
_SELF = [sys.executable, "-IS", __file__]
_TOOLS = ("hostname", "ip", "mount", "setpriv", "unshare")
# Inside the job, /run is empty and private.
_REMOTE_SHELL = Path("/run/remote-shell")
# What the launcher calls as `ssh HOST WORDS...`. Unlike ssh, it keeps the environment and the working directory.
_LOGIN = """#!/bin/sh
host=$1 && shift
exec ip netns exec $host unshare --uts --ipc --mount sh -c "hostname $host && mount -t tmpfs shm /dev/shm || exit; $*"
"""


def spread(ranks, hosts):
    """The ranks on each host. `hosts` gives them, or is a number of hosts, of which the first take any remainder."""
    counts = [len(range(k, ranks, hosts)) for k in range(hosts)] if isinstance(hosts, int) else list(hosts)
    if sum(counts) != ranks or min(counts) < 1:
        raise ValueError(f"can't put {ranks} ranks on hosts={hosts}: each rank needs a host, and each host a rank")
    return counts


def launcher(mpiexec, vendor, counts):
    """The words before `-n`. Ranks fill host0 first, then host1, and so on."""
    slots = ",".join(f"host{k}:{count}" for k, count in enumerate(counts))
    if vendor == "Open MPI":
        flags = f"--host {slots} --prtemca plm_ssh_agent {_REMOTE_SHELL} --prtemca plm_ssh_no_tree_spawn 1"
        # No host can tell that the others use its cores too.
        flags += " --bind-to none --mca mpi_yield_when_idle 1 --mca pml ob1"
        flags += f" --mca btl_tcp_if_include {_WIRE}"  # whatever the environment has chosen for this machine
    else:
        flags = f"-hosts {slots} -launcher rsh -launcher-exec {_REMOTE_SHELL} -iface {_WIRE}"
    return [*_SELF, "isolate", str(len(counts)), mpiexec, *flags.split()]


@functools.cache
def obstacle():
    """Why this machine can't have hosts, or None."""
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        return f"several hosts need iproute2 and util-linux; not found: {', '.join(missing)}"
    trial = subprocess.run([*_SELF, "isolate", "1", "true"], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        return "several hosts need the right to make namespaces and bridges: " + trial.stderr.partition("\n")[0]
    return None


def _isolate(*arguments):
    """Stays outside, since `unshare` takes no SIGTERM. However this process ends, the job ends with it."""
    unshare = "unshare --net --uts --ipc --mount --pid --mount-proc --kill-child"
    return subprocess.call(["setpriv", "--pdeathsig", "KILL", *unshare.split(), *_SELF, "build", *arguments])


def _build(count, *command):
    """Process 1 of the job: makes the hosts, and runs the launcher."""
    names = [f"host{k}" for k in range(int(count))]
    addresses = {name: f"192.0.2.{k}" for k, name in enumerate([_HEAD, *names], 1)}
    socket.sethostname(_HEAD)
    _do("mount -t tmpfs run /run")
    lines = [f"{address} {name}\n" for name, address in ({"localhost": "127.0.0.1"} | addresses).items()]
    Path("/run/names").write_text("".join(lines))
    _do("mount --bind /run/names /etc/hosts")
    _do(f"ip link add {_WIRE} type bridge")
    _connect(addresses[_HEAD])
    for name in names:
        _do(f"ip netns add {name}")
        _do(f"ip link add {name} up master {_WIRE} type veth peer name {_WIRE} netns {name}")
        _connect(addresses[name], f"-netns {name}")
    _REMOTE_SHELL.write_text(_LOGIN)
    _REMOTE_SHELL.chmod(0o755)
    # Launchers name their files by process id, which other jobs' namespaces repeat.
    os.mkdir("/run/tmp")
    return subprocess.call(command, env=os.environ | {"TMPDIR": "/run/tmp"})


def _connect(address, where=""):
    _do(f"ip {where} address add {address}/24 dev {_WIRE}")
    for device in ("lo", _WIRE):
        _do(f"ip {where} link set {device} up")


def _do(command):
    subprocess.run(command.split(), check=True)


_ROLES = {"isolate": _isolate, "build": _build}

if __name__ == "__main__":
    sys.exit(_ROLES[sys.argv[1]](*sys.argv[2:]))
