/* The format of a node's shared memory: one area per rank, which but for the trays that rank alone writes. */
#pragma once
#include <stdatomic.h>

#include "api.h"

enum {
    LINE = 128,
    SLOTS = 8,         /* how far a rank may run ahead of the slowest, in steps */
    SLOT_BYTES = 2176, /* an odd number of lines, to spread slots over the cache's sets */
    INLINE_BYTES = 32, /* what fits beside the flag */
    OUTBOX_BYTES = 128 << 10,
    CHANNEL_BYTES = 64 << 10,
    TRAYS_BYTES = 64 << 10,
    NODE_RANKS = 512, /* a larger node counts as several */
};

/* What a rank posts in one step. Readers look at the rest only after `step` has reached their own. */
struct slot {
    _Alignas(LINE) _Atomic uint64_t step;
    struct signature signature;
    char near[INLINE_BYTES];
    char far[SLOT_BYTES - 64];
};

/* The state of the two channels between an area's owner and one peer. */
struct mailbox {
    _Atomic uint32_t sent;  /* pieces to the peer */
    _Atomic uint32_t taken; /* pieces from the peer */
    struct {
        uint32_t offset, bytes;
    } pieces[2];
    uint64_t unused;
};

struct area {
    /* Written at set-up. */
    _Alignas(LINE) int pid;
    int segment_fd;
    int64_t xpmem_segid;
    uint64_t address;       /* where the owner sees this area */
    uint64_t token, probed; /* a probe reads the first and writes the second */

    _Alignas(LINE) _Atomic uint64_t left; /* how many of the segment's communicators the owner has left */
    _Atomic int failed;
    _Atomic uint64_t wavering; /* a step in which the owner has waited long enough to give up: see step_commit */
    struct failure failure;

    /* Written before the first loan of a shared array. */
    _Alignas(LINE) int pool_fd;
    uint64_t pool_inode;

    /* The steps that the owner approached with device buffers. */
    _Alignas(LINE) _Atomic uint64_t on_device[SLOTS];

    struct slot slots[SLOTS];
    _Alignas(LINE) struct mailbox mailboxes[NODE_RANKS];
    _Alignas(4096) char outboxes[2][OUTBOX_BYTES];
    char channels[2][CHANNEL_BYTES];
    char trays[TRAYS_BYTES]; /* peers write these too: see shm/blocks.h */
};

static inline bool reached(uint64_t counter, uint64_t step) { return (int64_t)(counter - step) >= 0; }

static inline bool area_posted(const struct area *area, uint64_t step) {
    return reached(atomic_load_explicit(&area->slots[step % SLOTS].step, memory_order_acquire), step);
}
