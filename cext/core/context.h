/* A rank's state for one communicator. Ranks of the same node are its *members*, numbered from 0 in rank order; on
 * one node a member's number is its rank. */
#pragma once
#include <pthread.h>

#include "core/call.h"
#include "node/node.h"
#include "os/maps.h"

enum { HELD_WINDOWS = 3 }; /* two loans, and a small window */

struct member {
    int rank;
    int leader; /* of its group of ranks that share a cache or a NUMA node */
    struct peer *peer;
    struct window *windows[HELD_WINDOWS]; /* those that the current call uses */
    char *arena;
    uint32_t sent, taken; /* this rank's copy of its mailbox */
    uint32_t owed[2];     /* `sent` after the last use of each channel buffer */
    bool owes[2];         /* whether it may still have pieces in that buffer */
};

/* Memory that grows on demand and is kept between calls. */
struct scratch {
    char *start;
    size_t bytes;
};

enum { SCRATCH_DATA, SCRATCH_MESSAGES, SCRATCH_TRANSFERS, SCRATCH_REQUESTS, SCRATCH_OPERANDS, SCRATCHES };

/* See engine/travel.h. */
struct travel {
    bool avoids_cma, streams_to_peers, streams_output;
    uint8_t by_memcpy; /* for copy_prefer_memcpy */
};

enum { COMPARED = 8 };

struct context {
    struct area **areas, *mine; /* by member; NULL with no peer on the node */
    struct bulk **bulks;        /* by member; NULL until all have bulk buffers */
    int me, member_count;
    int rank, size;
    uint64_t step;           /* the last one begun */
    uint64_t known;          /* every member has posted this one */
    uint64_t first_step;     /* of the current call */
    uint64_t outbox_step[2]; /* the last one that filled each outbox */
    bool outbox;             /* that of the last step that needed one */
    bool data_in_bulk;       /* where the data of the current step is, and at which offset */
    size_t data_offset;
    size_t tray_bytes;
    uint32_t swapped_zones; /* of the trays, a bit for each */
    struct travel travel;   /* of the current call */
    char receipt;           /* see pairs_receipt */
    bool sought_bulk;       /* step_widen has run */
    int transport;          /* of the current call, for the statistics */
    const char **sources;   /* room for a pointer per member */
    void *suspended;        /* what hooks.suspend returned, if it has been called */

    /* For transport/remote.c. */
    bool holds_windows, catches_sigbus;
    struct range anonymous;
    uint64_t anonymous_call;

    /* In a nonblocking call. The program may use its communicator meanwhile, so such a call doesn't. */
    bool nonblocking;
    bool own_kernels; /* the library reduces with acoll's kernels */
    uintptr_t library_request;
    struct fiber *fiber;  /* if the call runs on one, a wait yields to whoever drives it */
    bool moved;           /* it has got further since it was resumed */
    _Atomic bool overdue; /* its wait deserves a warning */

    struct status status;
    struct member *members;
    int *member_of; /* by rank; -1 on other nodes */
    int *node_of;   /* by rank; a label that is equal for the ranks of a node */
    int group_count;
    uint64_t warned_call;        /* 1 + the last one with a warning of a long wait */
    uint64_t committed;          /* 1 + the last step that step_commit has passed */
    uint32_t compared[COMPARED]; /* fingerprints of the choices that have been compared across nodes */
    unsigned rounds;
    struct scratch scratch[SCRATCHES];

    struct node *node; /* it outlives the context */
    struct bulk *own_bulk;
    bool lacks_bulk;
    struct exchange *exchange;     /* for engine/connect.c */
    struct background *background; /* for engine/background.c */
    struct lessons *lessons;       /* for engine/travel.c */
    void *owner;
};

/* Each rank is a node of its own until context_attach. NULL if there is no memory. */
struct context *context_create(int rank, int size);

/* Releases memory, and keeps the structure, which is then as good as new unless it has failed. */
void context_close(struct context *context);
/* Keeps context_close away from a thread that looks at a context from outside its calls. */
extern pthread_mutex_t context_closing;
void context_destroy(struct context *context);

static inline bool context_spans_nodes(const struct context *context) { return context->member_count < context->size; }

/* What a process of the node got from context_take_area, as an address. NULL if that is out of bounds. */
struct area *context_area_of(const struct context *context, int peer, uint32_t area);

/* This rank's bulk buffers, which it takes at the first use. NULL if there is no memory for them. */
struct bulk *context_own_bulk(struct context *context);

/* At least `bytes` bytes, with undefined contents. NULL after a failure. */
void *context_scratch(struct context *context, int which, size_t bytes);

/* Gives back scratch memory that only an unusually large call needed. */
void context_trim(struct context *context);

/* Breaks the context, and tells the members. The first failure stays. These return false. */
bool context_fail(struct context *context, int fault, int rank, int code);
bool context_fail_with(struct context *context, const struct failure *failure);
bool context_fail_mismatch(struct context *context, int rank, const struct signature *theirs);
bool context_fail_pair(struct context *context, int sender, size_t sent, int receiver, size_t expected);
bool context_fail_after(struct context *context, int member); /* whose `failed` is set */
