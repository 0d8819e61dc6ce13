#include "node/node.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hot.h"
#include "os/cma.h"
#include "os/mpi_abi.h"
#include "os/xpmem.h"

/* Where the counters of steps start. Tests move it close to their wrap. */
uint64_t node_first_step;

/* NULL if there is no memory. */
struct node *node_create(uint64_t id, int rank, int size, const int *node_of) {
    struct node *node = calloc(1, sizeof *node + 2 * (size_t)size * sizeof(int));
    if (!node)
        return NULL;
    *node = (struct node){.id = id, .rank = rank, .size = size, .node_of = (int *)(node + 1), .pid = getpid()};
    node->peer_of = node->node_of + size;
    for (int k = 0; k < size; k++) {
        node->node_of[k] = node_of[k];
        node->peer_of[k] = node_of[k] == node_of[rank] ? node->count++ : -1;
    }
    node->me = node->peer_of[rank];
    pthread_mutex_init(&node->arena.lock, NULL);
    return node;
}

struct rules *node_rules(struct node *node) { return &node->rules; }

/* Enough for one communicator. */
size_t node_least_arena(int count) { return area_bytes(count) + sizeof(struct bulk); }

HOT size_t node_file_bytes(int count, size_t arena_bytes) {
    return round_up((size_t)count * sizeof(struct process), GRAIN) + (size_t)count * arena_bytes;
}

static void introduce(struct process *process, int fd, int cache_group) {
    enum { NONBLOCKING = 1 }; /* glibc has no getrandom before 2.25 */
    *process = (struct process){.pid = getpid(),
                                .segment_fd = fd,
                                .cache_group = cache_group,
                                .xpmem_segid = xpmem_segid(),
                                .address = (uintptr_t)process};
    if (syscall(SYS_getrandom, &process->token, sizeof process->token, NONBLOCKING) < 0)
        process->token = process->address * 0x9e3779b97f4a7c15u + (uint64_t)process->pid;
}

static int map_file(struct node *node, int fd, size_t arena_bytes) {
    struct arena *arena = &node->arena;
    size_t bytes = node_file_bytes(node->count, arena_bytes);
    struct stat file;
    if (node->count > NODE_RANKS || arena_bytes % GRAIN || arena_bytes > UINT32_MAX || fstat(fd, &file))
        return EINVAL;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (start == MAP_FAILED)
        return errno;
    madvise(start, bytes, MADV_DONTDUMP);   /* a core dump would fill every hole */
    madvise(start, bytes, MADV_NOHUGEPAGE); /* and so would a huge page around each area */
    arena->file = start;
    arena->identity = (struct file_identity){file.st_dev, file.st_ino, fd};
    node->arena_bytes = arena_bytes;
    arena->next = node_arena(node, node->me);
    arena->end = arena->next + arena_bytes;
    return 0;
}

/* Takes over the descriptor. Returns 0, or an errno, after which the node is only good for node_destroy. */
int node_map(struct node *node, int fd, size_t arena_bytes, int cache_group) {
    int error = map_file(node, fd, arena_bytes);
    if (error) {
        close(fd);
        return error;
    }
    struct process *processes = (struct process *)node->arena.file;
    if (!arena_reserve(&node->arena, node->arena.file, node_file_bytes(node->count, 0)) ||
        !(node->peers = calloc((size_t)node->count, sizeof *node->peers)))
        return ENOMEM;
    for (int k = 0; k < node->count; k++)
        node->peers[k] = PEER(&processes[k]);
    introduce(&processes[node->me], fd, cache_group);
    return 0;
}

/* Tries a mechanism on the next process, by reading its token where it sees it. */
bool node_probe(struct node *node, int transport) {
    struct peer *next = &node->peers[(node->me + 1) % node->count];
    const struct process *process = next->process;
    uint64_t where = process->address + offsetof(struct process, token), token = ~process->token;
    if (transport == BY_CMA) {
        /* A filter may allow reading and not writing. The token is written back only once it has proved the pid. */
        return cma_copy_bytes(process->pid, &token, where, sizeof token, false) == 0 && token == process->token &&
               cma_copy_bytes(process->pid, &token, where + sizeof token, sizeof token, true) == 0;
    }
    if (transport == BY_XPMEM)
        return window_peek(next, where, &token) && token == process->token;
    int fd = file_reopen(
        &(struct file_identity){node->arena.identity.device, node->arena.identity.inode, process->segment_fd},
        process->pid);
    if (fd < 0)
        return false;
    ssize_t got = pread(fd, &token, sizeof token, (const char *)&process->token - node->arena.file);
    close(fd);
    return got == sizeof token && token == process->token;
}

void node_place_in_world(struct node *node, uintptr_t comm) {
    int size, placed = 0;
    if (mpi.Comm_size(mpi.is.comm_world, &size) || size != node->size)
        return;
    int *of_world = malloc(2 * (size_t)size * sizeof *of_world), *in_world = of_world + size;
    if (of_world && !mpi_world_ranks(comm, size, in_world))
        for (; placed < size && in_world[placed] >= 0; placed++)
            of_world[in_world[placed]] = placed;
    if (placed == size)
        node->of_world = of_world;
    else
        free(of_world);
}

HOT bool node_find_ranks(const struct node *node, uintptr_t comm, int size, int *ranks) {
    if (!node->of_world || mpi_world_ranks(comm, size, ranks))
        return false;
    for (int k = 0; k < size; k++) {
        if (ranks[k] < 0)
            return false;
        ranks[k] = node->of_world[ranks[k]];
    }
    return true;
}

/* After all its contexts. */
void node_destroy(struct node *node) {
    for (int k = 0; node->peers && k < node->count; k++)
        window_close_all(&node->peers[k]);
    if (node->arena.file) {
        munmap(node->arena.file, node_file_bytes(node->count, node->arena_bytes));
        if (arena_has_file(&node->arena))
            close(node->arena.identity.fd);
    }
    free(node->arena.returned);
    free(node->peers);
    free(node->of_world);
    free(node->tables[0]);
    free(node->tables[1]);
    free(node);
}
