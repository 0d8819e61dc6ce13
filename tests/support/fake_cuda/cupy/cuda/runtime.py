import ctypes
from ctypes import c_size_t as word

library = ctypes.CDLL("libcuda.so.1")
memcpyDefault = 4


class CUDARuntimeError(RuntimeError):
    pass


def call(name, *arguments):
    if code := getattr(library, name)(*(word(a) if isinstance(a, int) else a for a in arguments)):
        raise CUDARuntimeError(f"{name} failed with {code}")


def fetch(name, *arguments):
    result = word()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def setDevice(device):
    call("cuInit", 0)
    call("cuCtxSetCurrent", fetch("cuDevicePrimaryCtxRetain", device))


def getDevice():
    if not fetch("cuCtxGetCurrent"):
        setDevice(0)
    return fetch("cuCtxGetDevice")


def getDeviceCount():
    call("cuInit", 0)
    return fetch("cuDeviceGetCount")


def malloc(nbytes):
    getDevice()
    return fetch("cuMemAlloc_v2", nbytes)


def mallocAsync(nbytes, stream):
    return fetch("cuMemAllocAsync", nbytes, stream)


def free(address):
    call("cuMemFree_v2", address)


def memcpyAsync(target, source, nbytes, _kind, stream):
    if nbytes:
        call("cuMemcpyAsync", target, source, nbytes, stream)
