/* The format of shared memory. Each process has its own *segments*, which the others of its node attach. A segment
 * starts with a record of its process, and then has an *area* for each of some communicators. An area's *stores* for
 * long data are in a second segment, which is made when one of them is first needed. But for the trays, `released` and
 * `asked`, only the owner writes. A page takes memory once it is touched. */
#pragma once
#include <stdatomic.h>

#include "api.h"
#include "base/layout.h"

enum {
    NODE_RANKS = 512, /* a larger node counts as several */
    LINE = 128,
    SLOTS = 8,         /* how far a rank may run ahead of the slowest, in steps */
    SLOT_BYTES = 2176, /* an odd number of lines, to spread slots over the cache's sets */
    FAR_BYTES = SLOT_BYTES - 64,
    INLINE_BYTES = 32, /* what fits beside the flag */
    OUTBOX_BYTES = 128 << 10,
    CHANNEL_BYTES = 64 << 10,
    TRAYS_BYTES = 64 << 10,
    RELAY_BYTES = 24 << 10,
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
        uint32_t offset, bytes; /* in the sender's channels */
    } pieces[2];
};

/* A copy that a borrower asks of its lender, since the kernel has refused to make it. */
struct relay {
    _Atomic int lender; /* 1 + its number as a member, until it is done */
    bool writing;
    uint64_t address, bytes;
};

struct area {
    _Alignas(4096) _Atomic int left;
    _Atomic int failed;
    _Atomic int stores;       /* 1 + the id of their segment, once the owner uses them */
    _Atomic int asked;        /* some member has a relay for the owner */
    _Atomic uint64_t overdue; /* a step in which the owner has waited long enough to give up: see step_commit */
    struct relay relay;
    struct failure failure;

    /* The steps that the owner approached with device buffers. */
    _Alignas(LINE) _Atomic uint64_t on_device[SLOTS];
    _Atomic int released; /* how many peers will never look at this area again */

    struct slot slots[SLOTS];
    _Alignas(LINE) struct mailbox mailboxes[NODE_RANKS]; /* one for each member */
};

struct stores {
    _Alignas(4096) char outboxes[2][OUTBOX_BYTES];
    char channels[2 * CHANNEL_BYTES];
    char trays[TRAYS_BYTES]; /* peers write these too: see collectives/blocks.h */
    char relayed[RELAY_BYTES];
};

struct process {
    uint64_t token, probed; /* the first is random. A probe reads it and writes the second. */
    int pid;
    uint64_t address; /* where the owner sees this record */
    _Atomic int64_t xpmem_segid;

    /* Written before the first loan of a shared array; the inode last. */
    _Atomic int pool_fd;
    _Atomic uint64_t pool_device, pool_inode;

    _Atomic bool left; /* it sets up no more communicators */
};

/* Of a process's later segments, only the token counts. */
struct segment {
    struct process process;
    _Alignas(4096) char items[]; /* areas, or stores */
};

/* How other processes find an area. System V's ids need neither a file system nor a common view of pids. */
struct place {
    uint64_t token; /* 0 if there is no area */
    int first_segment, segment, index;
};

static inline bool reached(uint64_t counter, uint64_t step) { return (int64_t)(counter - step) >= 0; }

static inline bool area_posted(const struct area *area, uint64_t step) {
    return reached(atomic_load_explicit(&area->slots[step % SLOTS].step, memory_order_acquire), step);
}
