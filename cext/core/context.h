/* A rank's state for one communicator. Ranks of the same node are its *members*, numbered from 0 in rank order; on
 * one node a member's number is its rank. */
#pragma once
#include "base/layout.h"
#include "node/segment.h"

/* A mapping of a peer's memory. */
struct window {
    char *local;
    uint64_t start, bytes;
    int transport;
};

enum { WINDOWS = 4 };

struct member {
    int rank;
    int leader; /* of its group of ranks that share a cache or a NUMA node */
    int64_t xpmem_apid;
    struct window windows[WINDOWS]; /* most recently used first */
    uint32_t sent, taken;           /* this rank's copy of its mailbox */
    uint32_t owed[2];               /* `sent` after the last use of each channel buffer */
    bool owes[2];                   /* whether it may still have pieces in that buffer */
};

/* Memory that grows on demand and is kept between calls. */
struct scratch {
    char *start;
    size_t bytes;
};

enum { SCRATCH_DATA, SCRATCH_MESSAGES, SCRATCH_TRANSFERS, SCRATCH_REQUESTS, SCRATCHES };

struct context {
    struct area *areas, *mine; /* NULL with no peer on the node */
    int me, member_count;
    int rank, size;
    uint64_t step;           /* the last one begun */
    uint64_t known;          /* every member has posted this one */
    uint64_t first_step;     /* of the current call */
    uint64_t outbox_step[2]; /* the last one that filled each outbox */
    bool outbox;             /* that of the last step that needed one */
    size_t data_offset;      /* in an area, of the data of the current step */
    size_t tray_bytes;
    uint32_t swapped_zones; /* of the trays, a bit for each */
    bool avoids_cma;        /* in the current call */
    int transport;          /* of the current call, for the statistics */
    const char **sources;   /* room for a pointer per member */
    void *suspended;        /* what hooks.suspend returned, if it has been called */
    struct status status;
    struct member *members;
    int *member_of; /* by rank; -1 on other nodes */
    int group_count;
    bool watches_processes;
    uint64_t warned_call; /* 1 + the last one with a warning of a long wait */
    uint64_t committed;   /* 1 + the last step that step_commit has passed */
    uint64_t generation;  /* how many communicators had the segment before this one */
    unsigned rounds;
    struct scratch scratch[SCRATCHES];
    void *owner;
};

/* Breaks the context, and tells the members. The first failure stays. These return false. */
bool context_fail(struct context *context, int fault, int rank, int code);
bool context_fail_with(struct context *context, const struct failure *failure);
bool context_fail_mismatch(struct context *context, int rank, const struct signature *theirs);
bool context_fail_pair(struct context *context, int sender, size_t sent, int receiver, size_t expected);
bool context_fail_after(struct context *context, int member); /* whose `failed` is set */

/* At least `bytes` bytes, with undefined contents. NULL after a failure. */
void *context_scratch(struct context *context, int which, size_t bytes);

/* Gives back scratch memory that only an unusually large call needed. */
void context_trim(struct context *context);

/* Releases mappings and memory, and keeps the structure. */
void context_close(struct context *context);
