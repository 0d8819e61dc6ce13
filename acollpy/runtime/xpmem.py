"""Loads libxpmem, if the machine has it, and hands its functions to the engine."""

import os
from functools import cache

from acollpy.runtime.engine import ffi, lib

LIBRARY = "libxpmem.so.0"
FUNCTIONS = ("make", "remove", "get", "release", "attach", "detach")
DECLARATIONS = """
struct xpmem_addr { int64_t apid; int64_t offset; };
int64_t xpmem_make(void *start, size_t size, int permit_type, void *permit);
int xpmem_remove(int64_t segid);
int64_t xpmem_get(int64_t segid, int flags, int permit_type, void *permit);
int xpmem_release(int64_t apid);
void *xpmem_attach(struct xpmem_addr where, size_t size, void *hint);
int xpmem_detach(void *address);
"""


@cache
def start() -> str | None:
    """Export this process's memory to its user's other processes. Returns None, or why that can't be done."""
    try:
        # Parsing the declarations takes longer than the rest of a first call, so it waits until they are needed.
        ffi.dlopen(LIBRARY, ffi.RTLD_NOW | ffi.RTLD_NODELETE)
    except OSError:
        return f"{LIBRARY} is not installed"
    import cffi

    bindings = cffi.FFI()
    bindings.cdef(DECLARATIONS)
    library, functions = bindings.dlopen(LIBRARY), ffi.new("struct xpmem_library *")
    for name in FUNCTIONS:
        if not hasattr(library, f"xpmem_{name}"):
            return f"{LIBRARY} has no xpmem_{name}"
        address = int(bindings.cast("uintptr_t", getattr(library, f"xpmem_{name}")))
        setattr(functions, name, ffi.cast(ffi.typeof(getattr(functions, name)), address))
    if error := lib.xpmem_start(functions):
        return f"{LIBRARY} is installed, but /dev/xpmem doesn't work: {os.strerror(error)}"
    return None
