/* The format of a node's shared memory. It starts with a record of each process, and then has an *arena* for each.
 * From its own arena a process takes an *area* for each communicator, and *bulk* buffers at the first long call. But
 * for the trays, `released` and a rendezvous, only the owner writes there. */
#pragma once
#include <stdatomic.h>

#include "api.h"
#include "base/layout.h"

enum {
    LINE = 128,
    SLOTS = 8,         /* how far a rank may run ahead of the slowest, in steps */
    SLOT_BYTES = 2176, /* an odd number of lines, to spread slots over the cache's sets */
    FAR_BYTES = SLOT_BYTES - 64,
    INLINE_BYTES = 32, /* what fits beside the flag */
    OUTBOX_BYTES = 128 << 10,
    CHANNEL_BYTES = 64 << 10,
    TRAYS_BYTES = 64 << 10,
};

/* What a rank posts in one step. Readers look at the rest only after `step` has reached their own. */
struct slot {
    _Alignas(LINE) _Atomic uint64_t step;
    struct signature signature;
    char near[INLINE_BYTES];
    char far[FAR_BYTES];
};

/* The state of the two channels between an area's owner and one peer. */
struct mailbox {
    _Alignas(32) _Atomic uint32_t sent; /* pieces to the peer */
    _Atomic uint32_t taken;             /* pieces from the peer */
    struct {
        uint32_t offset, bytes; /* in the sender's arena */
    } pieces[2];
    uint32_t area; /* the peer's, as it has said at a rendezvous */
};

/* A process's latest as rank 0 of a communicator: see engine/rendezvous.h. */
struct invitation {
    _Alignas(LINE) _Atomic uint64_t state;
    _Atomic uint64_t group, label;
    _Atomic uint32_t area;
    _Atomic int exchanges; /* how many of the process's communicators are being set up through the library instead */
};

struct process {
    /* Written at set-up. */
    _Alignas(LINE) int pid;
    int segment_fd;
    int cache_group; /* equal for processes that share an L3 cache or a NUMA node; -1 if there is no telling */
    int64_t xpmem_segid;
    uint64_t address;       /* where the owner sees this record */
    uint64_t token, probed; /* a probe reads the first and writes the second */

    /* Written before the first loan of a shared array; the inode last. */
    _Atomic int pool_fd;
    _Atomic uint64_t pool_device, pool_inode;

    _Atomic bool left; /* it sets up no more communicators here */
    struct invitation invitation;
};

struct area {
    _Alignas(LINE) _Atomic int left, failed;
    _Atomic uint64_t wavering; /* a step in which the owner has waited long enough to give up: see step_commit */
    struct failure failure;

    /* The steps that the owner approached with device buffers. */
    _Alignas(LINE) _Atomic uint64_t on_device[SLOTS];
    _Atomic int released; /* how many peers will never look at this area or its bulk buffers again */

    struct slot slots[SLOTS];

    /* One for each member. Two short channel buffers follow. */
    _Alignas(LINE) struct mailbox mailboxes[];
};

struct bulk {
    char outboxes[2][OUTBOX_BYTES];
    char channels[2][CHANNEL_BYTES];
    char trays[TRAYS_BYTES]; /* peers write these too: see collectives/blocks.h */
};

static inline size_t area_channel_bytes(int members) { return round_up(most(2048, 32 * (size_t)members), LINE); }

static inline size_t area_channels_at(int members) {
    return round_up(sizeof(struct area) + (size_t)members * sizeof(struct mailbox), LINE);
}

static inline size_t area_bytes(int members) {
    return round_up(area_channels_at(members) + 2 * area_channel_bytes(members), GRAIN);
}

static inline bool reached(uint64_t counter, uint64_t step) { return (int64_t)(counter - step) >= 0; }

static inline bool area_posted(const struct area *area, uint64_t step) {
    return reached(atomic_load_explicit(&area->slots[step % SLOTS].step, memory_order_acquire), step);
}
