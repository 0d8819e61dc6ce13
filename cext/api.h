/* What Python sees of the engine. cffi parses this file too, so it holds plain declarations only. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "model.h"

/* What all ranks must agree on in a call. */
struct signature {
    uint64_t bytes;
    uint32_t algorithm;
    uint32_t history; /* a checksum of the earlier calls, some of which a rank that ran ahead never compared */
    int32_t root;
    uint8_t collective, element, op, unused;
};

enum fault {
    FAULT_NONE,
    FAULT_MISMATCH, /* ranks[0] made calls[0], ranks[1] made calls[1]; before this call if `code` is 1 */
    FAULT_PAIR,     /* ranks[0] sends calls[0].bytes to ranks[1], which expects calls[1].bytes */
    FAULT_LEFT,     /* ranks[1] freed the communicator or finalised MPI */
    FAULT_DIED,     /* the process of ranks[1] is gone */
    FAULT_GAVE_UP,  /* ranks[1] failed with the fault `code` */
    FAULT_TIMEOUT,
    FAULT_INTERRUPTED, /* a signal handler or a warning raised */
    FAULT_MEMORY,
    FAULT_SYSTEM,  /* reaching the memory of ranks[1] failed with the errno `code` */
    FAULT_CORRUPT, /* ranks[1] posted an offset or a size that is out of bounds */
    FAULT_LIBRARY  /* MPI returned `code` */
};

struct failure {
    int fault, code;
    int ranks[2];
    uint64_t call;
    struct signature calls[2];
};

/* A lowered schedule: see acollpy/schedule/lowering.py. */
struct program {
    const int *steps, *runs;
    int step_count, run_count, slices, scratch, width;
};

struct tally {
    uint64_t calls[TRANSPORTS], bytes[TRANSPORTS];
};

enum method { METHOD_LIBRARY, METHOD_SHM, METHOD_DIRECT, METHOD_SCHEDULE };

/* An algorithm, ready to run on one context. */
struct choice {
    int method;
    uint32_t fingerprint;
    bool avoids_cma;   /* of `direct` */
    bool compare_once; /* compare the next call across nodes too */
    struct program program;
    struct tally *tally;
};

/* The part of a context that Python fills in or reads. */
struct status {
    double timeout, warn_after; /* seconds; 0 is never */
    bool crowded, check, reproducible;
    bool bequeaths;      /* its segment may serve a later communicator: see spare.h */
    unsigned mechanisms; /* a bit for each one-copy transport that works */
    uintptr_t comm;      /* for the library's collectives */
    uintptr_t network;   /* the context's own copy, for messages between nodes */
    uint64_t calls;
    struct signature call; /* the current or last one */
    struct failure failure;
    int awaited;         /* the rank of the current or last long wait, or -1 */
    uint64_t *waited_ns; /* by rank; the last entry is for waits on no one rank */
};

struct context;
struct context *context_create(int rank, int size);
struct status *context_status(struct context *context);
size_t context_area_bytes(void);
int context_attach(struct context *context, int fd, const int *members, int count, uint64_t first_step);
void context_detach(struct context *context);
void context_set_groups(struct context *context, const int *group_of);
void context_watch_processes(struct context *context);
int context_absent(struct context *context, int *ranks);
void context_leave(struct context *context);
void context_destroy(struct context *context);
struct context *spare_take(void);
uint64_t spare_key(struct context *spare, int rank, int size);
void spare_inherit(struct context *heir, struct context *spare);
bool remote_probe(struct context *context, int transport);
bool program_valid(const struct program *program, int collective, int rank, int size);

bool reduce_supports(int element, int op);
const char *reduce_instructions(void);
bool reduce_use(const char *instructions);

/* MPI's handles are pointers or ints, so they are kept in words and passed in registers. */
struct mpi_constants {
    int handle_bytes;
    uintptr_t in_place, byte, null_type, null_comm, comm_self, types[TYPE_OTHER], ops[OP_AVG];
};
const char *mpi_bind(const char *extension_path, const struct mpi_constants *constants);

struct xpmem_addr {
    int64_t apid;
    int64_t offset;
};
struct xpmem_library {
    int64_t (*make)(void *start, size_t size, int permit_type, void *permit);
    int (*remove)(int64_t segid);
    int64_t (*get)(int64_t segid, int flags, int permit_type, void *permit);
    int (*release)(int64_t apid);
    void *(*attach)(struct xpmem_addr where, size_t size, void *hint);
    int (*detach)(void *address);
};
int xpmem_start(const struct xpmem_library *library);

/* memfd_create, which conda's Python lacks, as does glibc before 2.27. */
int anonymous_file(const char *name);

bool pool_holds(const void *address, size_t bytes);
