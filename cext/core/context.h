/* What the algorithms know of one communicator. Ranks of the same node are its *members*, numbered from 0 in rank
 * order; on one node a member's number is its rank. */
#pragma once
#include "core/call.h"
#include "core/nodes.h"
#include "mpi/abi.h"
#include "node/peer.h"
#include "os/maps.h"
#include "os/scratch.h"

enum { HELD_WINDOWS = 3 }; /* two loans, and a small window */

struct member {
    int rank;
    int index;                            /* of its area in its segment */
    int leader;                           /* of its group of ranks that share a cache or a NUMA node */
    struct peer *peer;                    /* NULL for this rank itself */
    struct window *windows[HELD_WINDOWS]; /* those that the current call uses */
    uint32_t sent, taken;                 /* this rank's copy of its mailbox */
    uint32_t owed[2];                     /* `sent` after the last use of each channel buffer */
    bool owes[2];                         /* whether it may still have pieces in that buffer */
};

enum {
    SCRATCH_DATA,
    SCRATCH_MESSAGES,
    SCRATCH_TRANSFERS,
    SCRATCH_REQUESTS,
    SCRATCH_OPERANDS,
    SCRATCH_PACKED,
    SCRATCH_ASIDE,
    SCRATCHES
};

/* How a long call's bytes are copied: see engine/trials.h. */
struct copying {
    bool avoids_cma, streams_to_peers, streams_output;
    uint8_t by_memcpy; /* for copy_prefer_memcpy */
};

/* Where a rank takes messages on the network. It has that tag and the next. */
struct address {
    int rank, tag;
};

enum { COMPARED = 8 };

struct context {
    struct area **areas, *mine; /* by member; NULL with no peer on the node */
    struct stores **stores;     /* by member; each is NULL until context_reach */
    int me, member_count;
    int rank, size;
    uint64_t step;           /* the last one begun */
    uint64_t known;          /* every member has posted this one */
    uint64_t first_step;     /* of the current call */
    uint64_t outbox_step[2]; /* the last one that filled each outbox */
    bool outbox;             /* that of the last step that needed one */
    size_t data_offset;      /* of the current step's data, in an area or in its stores */
    bool data_in_stores;
    size_t tray_bytes;
    uint32_t swapped_zones; /* of the trays, a bit for each */
    struct copying copying; /* of the current call */
    char receipt;           /* see pairs_receipt */
    bool has_long_scratch;
    int transport;        /* of the current call, for the statistics */
    const char **sources; /* room for a pointer per member */

    /* For transport/remote.c. */
    bool holds_windows, catches_sigbus;
    bool cma_failed; /* on this rank's memory, which it therefore lends that way no more */
    struct range anonymous;
    uint64_t anonymous_call;

    /* In a nonblocking call. */
    bool nonblocking;
    bool own_kernels; /* the library reduces with acoll's kernels */
    mpi_handle library_request;
    struct fiber *fiber;  /* if the call runs on one, a wait yields to whoever drives it */
    bool moved;           /* it has got further since it was resumed */
    _Atomic bool is_late; /* its wait deserves a warning */

    struct status status;
    struct member *members;
    int *member_of;      /* by rank; -1 on other nodes */
    int *node_of;        /* by rank; the lowest rank of its node */
    struct nodes *nodes; /* if there are several */
    int group_count;
    bool dealt;             /* the ranks of some host aren't adjacent */
    bool watches_processes; /* pids mean the same to all members */
    struct place place;     /* of `mine` */

    mpi_handle network;        /* for messages between nodes; other contexts share it */
    struct address *addresses; /* by rank */

    struct survey *survey;       /* while the set-up waits for the ranks' tickets: see core/survey.h */
    uint64_t warned_call;        /* 1 + the last one with a warning of a long wait */
    uint64_t committed;          /* 1 + the last step that step_commit has passed */
    uint32_t compared[COMPARED]; /* fingerprints of the choices that have been compared across nodes */
    unsigned rounds;
    struct scratch scratch[SCRATCHES];
    struct trials *trials; /* for engine/trials.c */
    struct error *error;   /* the words for its failure, once they have been found */
};

/* Each rank is a node of its own until context_attach. False if there is no memory. */
bool context_open(struct context *context, int rank, int size);

/* Gives back all that other ranks or later communicators may need, and keeps the status. context_free comes last. */
void context_close(struct context *context);
void context_free(struct context *context);

static inline bool context_spans_nodes(const struct context *context) { return context->member_count < context->size; }

/* Whether the current call is known to need a member that hasn't begun it. */
static inline bool context_misses(const struct context *context, int member) {
    return member != context->me && !is_neighborly(context->status.call.collective) &&
           !area_posted(context->areas[member], context->first_step);
}

/* Takes `mine`, if there is memory for it. From here on, whoever attaches it can see a failure of this rank. */
void context_take_area(struct context *context, int most_members);

/* Once `node_of` is set. `place_of` gives each member's place, and its cache group or -1. False if an area is out of
 * reach, or there is no memory. */
typedef const struct place *context_place(const void *source, int rank, int *cache_group);
bool context_attach(struct context *context, context_place *place_of, const void *source);

/* Fills in a member's `stores`: this rank's own, or those that another has begun to use. False after a failure. */
bool context_reach(struct context *context, int member);

static inline struct stores *context_stores(struct context *context, int member) {
    return context->stores[member] || context_reach(context, member) ? context->stores[member] : NULL;
}

/* Goes on with no members. `seen` says that other ranks may have attached `mine`. */
void context_detach(struct context *context, bool seen);

/* At least `bytes` bytes, with undefined contents. NULL after a failure. */
void *context_scratch(struct context *context, int which, size_t bytes);

/* After a call: gives back its long scratch memory. */
void context_trim(struct context *context);

/* Breaks the context, and tells the members. The first failure stays. These return false. */
bool context_fail(struct context *context, int fault, int rank, int code);
bool context_fail_with(struct context *context, const struct failure *failure);
bool context_fail_mismatch(struct context *context, int rank, const struct signature *theirs);
bool context_fail_pair(struct context *context, int sender, size_t sent, int receiver, size_t expected);
bool context_fail_after(struct context *context, int member); /* whose `failed` is set */

/* Set when a context that spans nodes breaks, since its peers may never receive what it has sent. */
extern _Atomic bool context_left_messages;
