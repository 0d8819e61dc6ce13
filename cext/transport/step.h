/* The protocol of the segment. A call is one or more *steps*. In each, every member posts a slot with the call's
 * signature and perhaps data, and waits for those members whose data it needs.
 *
 * Posting a step also says "I have finished reading the steps before it". That is the only acknowledgement: memory
 * that held step s is free again once every member has posted s + 1. So there is no closing barrier, and a rank that
 * needs nobody's data runs ahead until it would overwrite something unread. */
#pragma once
#include <string.h>

#include "core/context.h"
#include "base/copy.h"

bool step_wait(struct context *context, int member, uint64_t step);
bool step_wait_for_all(struct context *context, uint64_t step);

/* A member's data of the current step, once it has been awaited. */
static inline const char *step_data(const struct context *context, int member) {
    return (context->data_in_stores ? (char *)context->stores[member] : (char *)context->areas[member]) +
           context->data_offset;
}

/* Starts a step with room for `bytes` bytes, up to OUTBOX_BYTES, and returns that room. All members pass the same
 * `bytes`; one that isn't `writing` needn't wait for the room. NULL after a failure. */
static inline char *step_begin(struct context *context, size_t bytes, bool writing) {
    uint64_t step = ++context->step, needed = step - SLOTS + 1;
    size_t slot = offsetof(struct area, slots) + step % SLOTS * sizeof(struct slot);
    context->data_in_stores = bytes > FAR_BYTES;
    if (bytes <= INLINE_BYTES) {
        context->data_offset = slot + offsetof(struct slot, near);
    } else if (bytes <= FAR_BYTES) {
        /* Not in the flag's line, which a spinning reader would take away between the data and the flag. */
        context->data_offset = slot + offsetof(struct slot, far);
    } else {
        if (!context_stores(context, context->me))
            return NULL;
        context->outbox = !context->outbox;
        uint64_t *filled = &context->outbox_step[context->outbox];
        context->data_offset = offsetof(struct stores, outboxes) + (size_t)context->outbox * OUTBOX_BYTES;
        if (writing && reached(*filled, needed))
            needed = *filled + 1;
        if (writing)
            *filled = step;
    }
    if (!reached(context->known, needed) && !step_wait_for_all(context, needed))
        return NULL;
    return (char *)step_data(context, context->me);
}

static inline void step_post(struct context *context) {
    struct slot *slot = &context->mine->slots[context->step % SLOTS];
    slot->signature = context->status.call;
    atomic_store_explicit(&slot->step, context->step, memory_order_release);
    /* Takes a later slot back from its last readers, while none of them is waiting on it yet. */
    prefetch_to_write(&context->mine->slots[(context->step + 2) % SLOTS]);
}

/* Waits for a member's slot, and checks that it is in the same call. */
static inline bool step_await(struct context *context, int member) {
    const struct area *area = context->areas[member];
    const struct signature *theirs = &area->slots[context->step % SLOTS].signature;
    if (!area_posted(area, context->step) && !step_wait(context, member, context->step))
        return false;
    if (memcmp(theirs, &context->status.call, sizeof *theirs) != 0)
        return context_fail_mismatch(context, context->members[member].rank, theirs);
    return !context->data_in_stores || context_stores(context, member);
}

/* The member `distance` ahead. Going round from itself, each member starts at another peer. */
static inline int step_ahead(const struct context *context, int distance) {
    int member = context->me + distance;
    return member < context->member_count ? member : member - context->member_count;
}

/* Records that every member has posted the current step. */
static inline void step_complete(struct context *context) { context->known = context->step; }

static inline bool step_await_all(struct context *context) {
    for (int k = 1; k < context->member_count; k++)
        if (!step_await(context, step_ahead(context, k)))
            return false;
    step_complete(context);
    return true;
}

/* Posts a step with no data. */
static inline bool step_signal(struct context *context) {
    if (!step_begin(context, 0, false))
        return false;
    step_post(context);
    return true;
}

/* Copies to where another core will read next. An ordinary store first has to take the line back from its last reader,
 * which on some CPUs is several times slower than a streaming one. */
static inline void step_hand_over(const struct context *context, void *to, const void *from, size_t bytes) {
    copy_bytes(to, from, bytes, context->copying.streams_to_peers);
    if (context->copying.streams_to_peers)
        copy_fence();
}

/* Posts a step with these bytes, which a member that isn't `writing` leaves out. */
static inline bool step_post_bytes(struct context *context, const void *start, size_t bytes, bool writing) {
    char *room = step_begin(context, bytes, writing);
    if (!room)
        return false;
    if (writing)
        step_hand_over(context, room, start, bytes);
    step_post(context);
    return true;
}

static inline bool step_barrier(struct context *context) { return step_signal(context) && step_await_all(context); }

/* After awaiting all members, before what can't be given up, such as a call of the library: either all go on or none
 * does. A member that has posted may have timed out since, and one that has waited long may be about to. */
bool step_commit(struct context *context);

/* Before a call with device buffers: 1 if every member has such buffers, 0 if one has posted a host call, and -1 after
 * a failure. Host ranks take no part in this. */
int step_all_on_device(struct context *context);
