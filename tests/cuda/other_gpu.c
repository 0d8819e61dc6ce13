/* Another maker's GPU runtime, and an MPI library that takes its memory, in one shared object in front of libmpi.
 *
 * The CPU can't touch that memory. The library can, through a second mapping. It doesn't say that it knows GPUs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = 64 << 20 };
typedef uintptr_t word;
static char *device, *window, *unused;

__attribute__((constructor)) static void start(void) {
    int file = memfd_create("gpu", MFD_CLOEXEC);
    if (ftruncate(file, BYTES))
        _exit(1);
    unused = device = mmap(NULL, BYTES, PROT_NONE, MAP_SHARED, file, 0);
    window = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

static word reach(word address) {
    return address - (word)device < BYTES ? address - (word)device + (word)window : address;
}

void *gpu_allocate(size_t bytes) { return (unused += bytes / 64 * 64 + 64) - bytes / 64 * 64 - 64; }
void gpu_copy(void *to, const void *from, size_t bytes) {
    memcpy((void *)reach((word)to), (void *)reach((word)from), bytes);
}

/* Only the first, second, fourth and fifth argument of a collective can be a buffer. */
#define FUNCTION(name)                                                                                                 \
    int PMPI_##name(word a, word b, word c, word d, word e, word f, word g, word h, word i, word j) {                  \
        int (*real)(word, word, word, word, word, word, word, word, word, word) = dlsym(RTLD_NEXT, "PMPI_" #name);     \
        return real(reach(a), reach(b), c, reach(d), reach(e), f, g, h, i, j);                                         \
    }                                                                                                                  \
    __typeof__(PMPI_##name) MPI_##name __attribute__((alias("PMPI_" #name)));

#if LARGE_COUNTS
#define COLLECTIVE(blocking, nonblocking)                                                                              \
    FUNCTION(blocking) FUNCTION(nonblocking) FUNCTION(blocking##_c) FUNCTION(nonblocking##_c)
#else
#define COLLECTIVE(blocking, nonblocking) FUNCTION(blocking) FUNCTION(nonblocking)
#endif

FUNCTION(Initialized) /* by which acoll finds the library */
COLLECTIVE(Allreduce_init, Bcast_init)
COLLECTIVE(Allgather, Iallgather)
COLLECTIVE(Allgatherv, Iallgatherv)
COLLECTIVE(Allreduce, Iallreduce)
COLLECTIVE(Alltoall, Ialltoall)
COLLECTIVE(Alltoallv, Ialltoallv)
COLLECTIVE(Alltoallw, Ialltoallw)
COLLECTIVE(Bcast, Ibcast)
COLLECTIVE(Exscan, Iexscan)
COLLECTIVE(Gather, Igather)
COLLECTIVE(Gatherv, Igatherv)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall)
COLLECTIVE(Reduce, Ireduce)
COLLECTIVE(Reduce_scatter, Ireduce_scatter)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block)
COLLECTIVE(Scan, Iscan)
COLLECTIVE(Scatter, Iscatter)
COLLECTIVE(Scatterv, Iscatterv)
