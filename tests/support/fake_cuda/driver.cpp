// A libcuda.so.1 for machines with no GPU, compiled against NVIDIA's cuda.h. It is as strict as the documentation allows:
// - the host can't touch device memory, which is shared memory that is mapped only while a stream works;
// - a stream is a thread that starts a second late, unless somebody waits for it, so a missing synchronisation shows;
// - one kernel runs at a time, unless CUDA_DEVICE_MAX_CONNECTIONS is set, so those that wait for peers may deadlock;
// - freeing memory that another process has mapped ends the process;
// - freed addresses are reused at once, and a process maps an allocation only once.
// FAKE_CUDA_GPUS is the number of devices. FAKE_CUDA_NO_IPC refuses mappings, and FAKE_CUDA_OPEN lets the host in.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

struct Handle {
    int pid, fd;
    CUdeviceptr base;
    size_t bytes;
};
struct Allocation {
    size_t bytes;
    int device, fd;
    unsigned long long id;
    bool pooled;
    Handle origin; // of a mapping
};
using Work = std::function<void()>;
struct CUstream_st {
    std::deque<Work> queue;
    size_t posted = 0, wanted = 0, done = 0;
    std::condition_variable_any kicked;
    std::vector<Work> *capture = nullptr;
};
struct CUevent_st {
    CUstream stream;
    size_t posted;
};
struct CUctx_st {
    int device;
};
struct CUfunc_st {
    bool (*run)(const void *parameter, unsigned x, unsigned y, unsigned threads);
    size_t parameter_bytes;
};

// The streams' threads outlive the destructors of statics.
static auto &lock = *new std::recursive_mutex;
static auto &progressed = *new std::condition_variable_any;
static auto &allocations = *new std::map<CUdeviceptr, Allocation>;
static auto &room = *new std::mutex;
static CUctx_st contexts[16];
static CUstream_st &legacy = *new CUstream_st;
static thread_local std::vector<CUcontext> current;
static thread_local CUstreamCaptureMode capture_mode;
static std::atomic<bool> started, trapped;
static std::atomic<int> captures;
static CUfunc_st trap = {[](const void *, unsigned, unsigned, unsigned) { return false; }, 0};
static unsigned long long last_id;
static int working;

#define LOCKED std::unique_lock<std::recursive_mutex> guard(lock)
#define REQUIRE(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define IN_CONTEXT REQUIRE(!current.empty(), INVALID_CONTEXT); REQUIRE(!trapped, LAUNCH_FAILED); LOCKED

static int gpus() { return getenv("FAKE_CUDA_GPUS") ? atoi(getenv("FAKE_CUDA_GPUS")) : 1; }
static int protection() { return working || getenv("FAKE_CUDA_OPEN") ? PROT_READ | PROT_WRITE : PROT_NONE; }
static CUstream real(CUstream stream) { return (size_t)stream <= 2 ? &legacy : stream; }

static std::pair<const CUdeviceptr, Allocation> *find(CUdeviceptr address) {
    auto after = allocations.upper_bound(address);
    return after != allocations.begin() && address < (--after)->first + after->second.bytes ? &*after : nullptr;
}

static void count_work(int change) {
    LOCKED;
    working += change;
    for (auto &[base, allocation] : allocations)
        mprotect((void *)base, allocation.bytes, protection());
}

static void serve(CUstream stream) {
    for (LOCKED;;) {
        stream->kicked.wait(guard, [&] { return stream->done < stream->posted; });
        if (!stream->kicked.wait_for(guard, std::chrono::seconds(1), [&] { return stream->done < stream->wanted; }))
            stream->wanted = stream->posted;
        for (count_work(1); stream->done < stream->wanted; stream->done++, progressed.notify_all()) {
            Work work = stream->queue.front();
            stream->queue.pop_front();
            guard.unlock();
            if (!trapped)
                work();
            guard.lock();
        }
        count_work(-1);
    }
}

static CUresult post(CUstream stream, Work work) {
    stream = real(stream);
    if (stream->capture)
        return stream->capture->push_back(work), CUDA_SUCCESS;
    if (!stream->posted++)
        std::thread(serve, stream).detach();
    stream->queue.push_back(work), stream->kicked.notify_one();
    return CUDA_SUCCESS;
}

static CUresult post_kernel(CUstream stream, Work kernel) {
    if (getenv("CUDA_DEVICE_MAX_CONNECTIONS"))
        return post(stream, kernel);
    return post(stream, [=] { std::lock_guard<std::mutex> alone(room); kernel(); });
}

static CUresult drain(CUstream stream, size_t posted, bool blocks = true) {
    LOCKED;
    stream->wanted = std::max(stream->wanted, posted), stream->kicked.notify_one();
    progressed.wait(guard, [&] { return !blocks || trapped || stream->done >= posted; });
    return trapped ? CUDA_ERROR_LAUNCH_FAILED : stream->done < posted ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr *address, Allocation allocation) {
    void *start = mmap(nullptr, allocation.bytes, protection(), MAP_SHARED, allocation.fd, 0);
    REQUIRE(start != MAP_FAILED, OUT_OF_MEMORY);
    allocation.id = ++last_id;
    allocations[*address = (CUdeviceptr)start] = allocation;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, bool pooled) {
    IN_CONTEXT;
    int fd = memfd_create("fake-cuda", MFD_CLOEXEC);
    REQUIRE(bytes && !ftruncate(fd, bytes), INVALID_VALUE);
    return map(address, {bytes, current.back()->device, fd, 0, pooled, {}});
}

static CUresult unmap(CUdeviceptr address, bool imported) {
    IN_CONTEXT;
    auto found = allocations.find(address);
    REQUIRE(found != allocations.end() && imported == bool(found->second.origin.pid), INVALID_VALUE);
    if (!imported && flock(found->second.fd, LOCK_EX | LOCK_NB))
        fputs("cuMemFree of memory that another process has mapped\n", stderr), abort();
    munmap((void *)address, found->second.bytes);
    close(found->second.fd);
    allocations.erase(found);
    return CUDA_SUCCESS;
}

static bool within(CUdeviceptr address, size_t bytes) { return !find(address) || find(address) == find(address + bytes - 1); }

extern "C" {
CUresult cuInit(unsigned flags) { REQUIRE(gpus(), NO_DEVICE); started = !flags; return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char **) { return CUDA_ERROR_INVALID_VALUE; }
CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { REQUIRE(started, NOT_INITIALIZED); *count = gpus(); return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { REQUIRE(ordinal < gpus(), INVALID_DEVICE); *device = ordinal; return CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int length, CUdevice) { snprintf(name, length, "Stand-in"); return CUDA_SUCCESS; }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { memset(uuid, device, sizeof *uuid); return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    REQUIRE(started, NOT_INITIALIZED);
    (*context = &contexts[device])->device = device;
    return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext *context) { *context = current.empty() ? nullptr : current.back(); return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { current.assign(1, context); return CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { IN_CONTEXT; *device = current.back()->device; return CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { current.push_back(context); return CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(!current.empty(), INVALID_CONTEXT);
    *context = current.back(), current.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address) {
    REQUIRE(started, NOT_INITIALIZED);
    LOCKED;
    Allocation *found = find(address) ? &find(address)->second : nullptr;
    for (unsigned k = 0; k < count; k++) {
        if (attributes[k] == CU_POINTER_ATTRIBUTE_CONTEXT)
            *(CUcontext *)data[k] = found && !found->pooled ? &contexts[found->device] : nullptr;
        else if (attributes[k] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)data[k] = found ? CU_MEMORYTYPE_DEVICE : 0;
        else if (attributes[k] == CU_POINTER_ATTRIBUTE_BUFFER_ID)
            *(unsigned long long *)data[k] = found ? found->id : 0;
        else if (attributes[k] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)data[k] = found ? found->device : -2;
        else if (attributes[k] == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
            *(bool *)data[k] = found && !found->pooled && !found->origin.pid;
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
    IN_CONTEXT;
    REQUIRE(find(address), NOT_FOUND);
    *base = find(address)->first, *bytes = find(address)->second.bytes;
    return CUDA_SUCCESS;
}
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) { return allocate(address, bytes, false); }
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream) { return allocate(address, bytes, true); }
CUresult cuMemFree(CUdeviceptr address) { return unmap(address, false); }
CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) { IN_CONTEXT; *address = malloc(bytes); return CUDA_SUCCESS; }
CUresult cuMemHostRegister(void *, size_t, unsigned) { IN_CONTEXT; return CUDA_SUCCESS; }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(within(to, bytes) && within(from, bytes) && (to + bytes <= from || from + bytes <= to), INVALID_VALUE);
    return post(stream, [=] { memcpy((void *)to, (void *)from, bytes); });
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(find(to) && within(to, bytes), INVALID_VALUE);
    return post(stream, [=] { memset((void *)to, value, bytes); });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *exported, CUdeviceptr base) {
    IN_CONTEXT;
    REQUIRE(allocations.count(base) && !allocations[base].pooled && !allocations[base].origin.pid, INVALID_VALUE);
    Handle handle = {getpid(), allocations[base].fd, base, allocations[base].bytes};
    memcpy(exported, &handle, sizeof handle);
    return CUDA_SUCCESS;
}
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle exported, unsigned flags) {
    IN_CONTEXT;
    Handle handle;
    memcpy(&handle, &exported, sizeof handle);
    REQUIRE(handle.pid != getpid(), INVALID_CONTEXT);
    REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS && !getenv("FAKE_CUDA_NO_IPC"), PEER_ACCESS_UNSUPPORTED);
    for (auto &[base, other] : allocations)
        REQUIRE(other.origin.pid != handle.pid || other.origin.base != handle.base, ALREADY_MAPPED);
    int fd = open(("/proc/" + std::to_string(handle.pid) + "/fd/" + std::to_string(handle.fd)).c_str(), O_RDWR);
    flock(fd, LOCK_SH);
    return map(address, {handle.bytes, current.back()->device, fd, 0, false, handle});
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return unmap(address, true); }

CUresult cuStreamCreate(CUstream *stream, unsigned) { IN_CONTEXT; *stream = new CUstream_st; return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
    REQUIRE(!current.empty(), INVALID_CONTEXT);
    REQUIRE(!real(stream)->capture, STREAM_CAPTURE_UNSUPPORTED);
    return drain(real(stream), real(stream)->posted);
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    IN_CONTEXT;
    *status = real(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    IN_CONTEXT;
    REQUIRE(!real(stream)->capture, STREAM_CAPTURE_ISOLATION);
    return event->stream ? post(stream, [mark = *event] { drain(mark.stream, mark.posted); }) : CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent *event, unsigned) { IN_CONTEXT; *event = new CUevent_st{}; return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { IN_CONTEXT; *event = {real(stream), real(stream)->posted}; return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent event) { return event->stream ? drain(event->stream, event->posted) : CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent event) {
    REQUIRE(!captures || capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL, STREAM_CAPTURE_UNSUPPORTED);
    return event->stream ? drain(event->stream, event->posted, false) : CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { std::swap(*mode, capture_mode); return CUDA_SUCCESS; }

// The image is the path of a shared object that the stand-in for CuPy has compiled, or the PTX of a kernel that traps.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    if (strstr((const char *)image, "trap;"))
        return *module = nullptr, CUDA_SUCCESS;
    return (*module = (CUmodule)dlopen((const char *)image, RTLD_NOW)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    *function = !module ? &trap : (CUfunction)dlsym(module, (std::string(name) + "_entry").c_str());
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows,
                        unsigned layers, unsigned shared, CUstream stream, void **parameters, void **extra) {
    IN_CONTEXT;
    REQUIRE(x && y && y < 65536 && z == 1 && threads && threads <= 1024 && rows * layers == 1 && !shared && !extra, INVALID_VALUE);
    std::vector<char> parameter((char *)*parameters, (char *)*parameters + function->parameter_bytes);
    return (function == &trap ? post : post_kernel)(stream, [=] { trapped = trapped || !function->run(parameter.data(), x, y, threads); });
}

CUresult fake_launch(CUstream stream, void (*kernel)()) { IN_CONTEXT; return post_kernel(stream, kernel); }
void fake_begin_capture(CUstream stream) { captures++; stream->capture = new std::vector<Work>; }
void *fake_end_capture(CUstream stream) { captures--; auto graph = stream->capture; stream->capture = nullptr; return graph; }
void fake_launch_graph(std::vector<Work> *graph, CUstream stream) { LOCKED; for (Work &work : *graph) post(stream, work); }
size_t fake_pending(CUstream stream) { LOCKED; return real(stream)->posted - real(stream)->done; }
size_t fake_mapped_bytes() {
    LOCKED;
    size_t bytes = 0;
    for (auto &[base, allocation] : allocations)
        bytes += allocation.bytes;
    return bytes;
}
}
