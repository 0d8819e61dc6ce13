/* Steps in which every member posts a block for each peer, and then awaits them all.
 *
 * A pair of members has two *trays*, one in each area, and they swap them at every such step: each fills the tray that
 * it emptied last. Its cache still holds those lines, so they cross between the cores once a step and not twice, which
 * more than doubles the speed between L3 caches. Nobody needs to wait for a tray, since the peer was done with it
 * before it posted the previous step. Blocks that are too long for trays, or too short to gain, go in the step's data.
 */
#pragma once
#include "../copy.h"
#include "../step.h"

/* How much of each block one step carries. More steps cost little with one peer, and much with many. */
static inline size_t blocks_part(const struct context *context, size_t left) {
    size_t peers = (size_t)context->member_count - 1;
    if (peers == 1)
        return least(left, TRAYS_BYTES);
    return left * peers <= OUTBOX_BYTES ? left : OUTBOX_BYTES / peers / 64 * 64;
}

static inline bool blocks_on_trays(const struct context *context, size_t part) {
    return part > INLINE_BYTES && part <= context->tray_bytes;
}

/* One of the two trays shared with the member `distance` ahead. */
static inline char *blocks_tray(const struct context *context, int distance, bool to_fill) {
    bool at_home = to_fill == context->trays_swapped;
    struct area *area = at_home ? context->mine : &context->areas[step_ahead(context, distance)];
    return area->trays + (size_t)((at_home ? distance : context->member_count - distance) - 1) * context->tray_bytes;
}

/* Posts `part` bytes from `first + rank * pitch` for each peer. */
static inline bool blocks_post(struct context *context, const char *first, size_t pitch, size_t part) {
    bool trays = blocks_on_trays(context, part);
    size_t bytes = trays ? 0 : part * (size_t)(context->member_count - 1);
    bool stream = copy_should_hand_over(bytes);
    char *room = step_begin(context, bytes, true);
    if (!room)
        return false;
    context->trays_swapped ^= trays;
    for (int k = 1; k < context->member_count; k++, room += part)
        copy_bytes(trays ? blocks_tray(context, k, true) : room, first + (size_t)step_ahead(context, k) * pitch, part,
                   stream);
    if (stream)
        copy_fence();
    step_post(context);
    return true;
}

/* What the member `distance` ahead posted for this rank, once it has been awaited. */
static inline const char *blocks_from(const struct context *context, int distance, size_t part) {
    if (blocks_on_trays(context, part))
        return blocks_tray(context, distance, false);
    return step_data(context, step_ahead(context, distance)) + (size_t)(context->member_count - 1 - distance) * part;
}
