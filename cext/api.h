/* What Python sees of the engine. cffi parses this file too, so it holds plain declarations only. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "model.h"

enum {
    NODE_RANKS = 512,  /* a larger node counts as several */
    GROUPS_FROM = 16,  /* with fewer members, a second level costs more than it saves */
    GRAIN = 4096,      /* the unit of places in an arena */
    CELL_BYTES = 1024, /* a rank's part of a `struct persistent` */
};

/* What all ranks must agree on in a call. */
struct signature {
    uint64_t bytes;
    uint32_t algorithm;
    uint32_t history; /* a checksum of the earlier calls, some of which a rank that ran ahead never compared */
    int32_t root;
    uint8_t collective, element, op;
    uint8_t objects; /* 1 in a lower-case call */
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

struct counter {
    uint64_t calls[TRANSPORTS], bytes[TRANSPORTS];
};

enum method { METHOD_LIBRARY, METHOD_SHM, METHOD_DIRECT, METHOD_LINEAR, METHOD_SCHEDULE };

/* An algorithm, ready to run on any context of one topology and rank. */
struct choice {
    int method;
    uint32_t fingerprint;
    bool avoids_cma;   /* of `direct` */
    bool adapts;       /* nobody has forced it, so the engine may learn to avoid CMA */
    bool compare_once; /* a context compares its first call across nodes too */
    struct program program;
    struct counter *counter;
};

/* What a context takes from its node. */
struct rules {
    double timeout, warn_after; /* seconds; 0 is never */
    bool crowded, check, reproducible;
    bool watches_processes; /* pids mean the same to all members */
    unsigned mechanisms;    /* a bit for each one-copy transport that works */
};

/* The part of a context that Python fills in or reads. */
struct status {
    struct rules rules;
    bool mixes_forms;  /* a call may be blocking on some ranks only, so the library always gets its nonblocking form */
    uintptr_t comm;    /* for the library's collectives */
    uintptr_t network; /* the context's own copy, for messages between nodes */
    uint64_t calls;
    struct signature call; /* the current or last one */
    struct failure failure;
    int awaited;         /* the rank of the current or last long wait, or -1 */
    uint64_t *waited_ns; /* by rank; the last entry is for waits on no one rank */
};

/* node/node.h explains these. */
struct node;
struct node *node_create(uint64_t id, int rank, int size, const int *node_of);
struct rules *node_rules(struct node *node);
size_t node_least_arena(int count);
size_t node_file_bytes(int count, size_t arena_bytes);
int node_map(struct node *node, int fd, size_t arena_bytes, int cache_group);
bool node_probe(struct node *node, int transport);
void node_destroy(struct node *node);
extern uint64_t node_first_step;

struct context;
struct status *context_status(struct context *context);
uint32_t context_take_area(struct context *context, struct node *node);
bool context_attach(struct context *context, const int *ranks, const uint32_t *areas);
void context_drop_area(struct context *context);
void context_list_nodes(struct context *context, int *node_of);
int context_absent(struct context *context, int *ranks);
int context_lost_rank(struct context *context);
void context_give_up(struct context *context);
void context_leave(struct context *context);

/* engine/connect.h explains these. */
enum connection { CONNECTION_PENDING, CONNECTION_MADE, CONNECTION_LACKS_NODE, CONNECTION_FAILED };
int connect_advance(struct context *context);
uint64_t connect_ticket(struct context *context, int rank);
uint64_t connect_settings(void);
uint64_t connect_file(const char *path);
bool connect_allow(struct context *context, uint64_t own_settings, uint64_t policy, const char *given,
                   const char *saved);

/* And engine/background.h these. */
struct persistent {
    uintptr_t request; /* an allgather */
    char *cell, *cells;
};
bool background_is_possible(void);
struct persistent *background_persistent(struct context *context); /* NULL if the other way is taken */
void background_finish(struct context *context);

bool program_valid(const struct program *program, int collective, int rank, int size);

bool reduce_supports(int element, int op);
const char *reduce_instructions(void);
bool reduce_use(const char *instructions);

/* MPI's handles are pointers or ints, so they are kept in words and passed in registers. */
struct mpi_constants {
    int handle_bytes, other_error;
    bool threads;                      /* whether any thread may call MPI at any time */
    bool restarts_well, creates_apart; /* whether each way of engine/background.h is sound */
    uintptr_t null_info, null_request;
    uintptr_t in_place, byte, null_type, null_comm, comm_self, comm_world, types[TYPE_OTHER], ops[OP_AVG];
};
/* Lets the library move this process's pending messages. */
void mpi_progress(void);
/* In this order. The first and the last return NULL, or the name of the function that is missing or failed. */
const char *mpi_find(const char *extension_path);
void mpi_watch(intptr_t comm_self);
const char *mpi_bind(const struct mpi_constants *constants);
/* What the start of MPI_Finalize does: tells the host's other ranks that this one makes no more calls. */
void mpi_leave(void);

/* Returns the mark's descriptor, or -1. */
int mark_make(const char *name);
void mark_goodbye_as(const char *name);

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
