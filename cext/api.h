/* The part of libacoll that Python reaches by cffi, which parses this file too. So it holds plain declarations only. */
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
    uint8_t collective, element, op;
    uint8_t objects; /* 1 in a lower-case call */
};

enum fault {
    FAULT_NONE,
    FAULT_MISMATCH, /* ranks[0] made calls[0], ranks[1] made calls[1]; before this call if `code` is 1 */
    FAULT_PAIR,     /* ranks[0] sends calls[0].bytes to ranks[1], which expects calls[1].bytes */
    FAULT_ORDER,    /* ranks[1], or some rank if that is -1, has made other nonblocking calls before the set-up */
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

/* This process's calls of one collective by one algorithm. */
struct counter {
    uint64_t calls[TRANSPORTS], bytes[TRANSPORTS];
    int collective;
    const char *algorithm;
    struct counter *next;
};

/* An algorithm, ready to run on any context of one topology and rank. */
struct choice {
    int method;
    uint32_t fingerprint;
    bool avoids_cma;   /* of `direct` */
    bool adapts;       /* nobody has forced it, so the engine may learn to avoid CMA */
    bool compare_once; /* a context compares its first call across nodes too */
    bool own_kernels;  /* the library reduces with acoll's kernels */
    struct program program;
    struct counter *counter;
};

/* What a choice depends on. All of it is equal on all ranks. */
struct question {
    int collective, element, op, root;
    size_t nbytes;
    const char *algorithm; /* NULL unless the caller forces one */
    uint64_t algorithm_id; /* a hash of that, or 0 */
};

/* A choice, and for which other sizes and roots it holds. */
struct answer {
    const struct choice *choice;
    size_t low, high;
    bool by_root;
    const char *source; /* of the table's rule, if one has decided */
};

/* acollpy/runtime/settings.py explains these. */
struct settings {
    double timeout, warn_after; /* seconds; 0 is never */
    int ranks_per_node;
    unsigned mechanisms; /* a bit for each one-copy transport; in a context, for those that work */
    bool check, reproducible;
};

/* The part of a context that Python fills in or reads. */
struct status {
    struct settings settings;
    bool crowded;       /* ranks outnumber cores */
    bool mixes_forms;   /* a call may be blocking on some ranks only, so the library always gets its nonblocking form */
    uintptr_t comm;     /* the program's; 0 once it is freed, and without an MPI launcher */
    uintptr_t own_comm; /* a private copy for the library's collectives, once setup_duplicate has made one */
    bool intercepted;   /* Python takes the calls that are made from Python */
    bool closed;        /* it has been freed, and no call uses it any more */
    int rank, size;
    const char *name; /* for errors, if the library has none for it */
    uint64_t calls;
    struct signature call; /* the current or last one */
    struct failure failure;
    int awaited;         /* the rank of the current or last long wait, or -1 */
    uint64_t *waited_ns; /* by rank; the last entry is for waits on no one rank */
};

/* core/context.h */
struct context;
struct status *context_status(struct context *context);
const int *context_nodes(struct context *context); /* by rank, a label that is equal for the ranks of a node */
int context_absent(struct context *context, int *ranks);
int context_lost_rank(struct context *context);
void context_give_up(struct context *context);
void context_leave(struct context *context);
extern uint64_t context_first_step; /* where the counters of steps start; tests move it close to their wrap */

/* core/counter.h */
struct counter *counter_for(int collective, const char *algorithm); /* NULL if there is no memory */
struct counter *counter_newest(void);
void counter_add(struct counter *counter, int transport, size_t bytes);

/* core/words.h */
bool words_for_failure(struct context *context); /* sets the thread's error from its failure, and returns false */
void words_keep(struct context *context, int kind, const char *text); /* for a failure that has none yet */

/* base/error.h */
struct error {
    int kind;
    char text[1020];
};
struct error *error_latest(void);

/* engine/communicator.h. What is held stays open, and what is referenced stays in memory. */
struct communicator;
struct communicator *communicator_create(int rank, int size); /* held, and without a handle; NULL after an error */
void communicator_release(struct communicator *communicator);
void communicator_reference(struct communicator *communicator);
void communicator_unreference(struct communicator *communicator);
struct context *communicator_context(struct communicator *communicator);
bool communicator_is_busy(struct communicator *communicator);      /* with nonblocking calls */
const char *communicator_rules(struct communicator *communicator); /* NULL until it is set up */
bool communicator_use_rules(struct communicator *communicator, const char *text);
void communicator_set_programs(const char *labels);

/* engine/setup.h. How the ranks talk during a set-up. These return false after breaking the context. */
struct exchange {
    bool (*allgather)(struct context *context, const void *mine, void *all, size_t bytes);
    bool (*bcast)(struct context *context, char *start, size_t bytes, int root);
};

/* engine/choice.h */
bool choice_decide(struct communicator *communicator, const struct question *question, struct answer *answer);
void choice_use_selector(struct communicator *communicator, bool selects);
void choice_forget_all(void);

/* engine/collective.h */
bool collective_is_queued(struct communicator *communicator, const struct question *question, bool as_mpi);

/* engine/rules.h */
bool rules_library_differs(int element, int op);
bool rules_order_matters(int element, int op);

/* engine/lifetime.h */
bool engine_start(void);
void engine_finish(void);
/* Drives the calls that nobody has waited for. They may hold up the program's end for `seconds`, and for 10 in all. */
void engine_finish_requests(double seconds);

bool program_valid(const struct program *program, int collective, int rank, int size);

bool reduce_supports(int element, int op);
const char *reduce_instructions(void);
bool reduce_use(const char *instructions);

/* mpi/abi.h */
const char *mpi_obstacle(void); /* why the engine can't use the loaded library, or NULL */
bool mpi_takes_gpu_memory(void);
bool mpi_tolerates_faults(void);
bool mpi_has_left(int world_rank);
void mpi_progress(void); /* lets the library move this process's pending messages */

/* interpose/redirect.c */
bool redirect_later_loads(void); /* and makes the engine serve all calls */
bool redirect_loaded(void);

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
const char *xpmem_load(void); /* returns NULL, or why there is no XPMEM */

bool machine_shows_processes(void);
bool pool_holds(const void *address, size_t bytes);
