/* Steps in which every member posts a block for each peer, and then awaits them all.
 *
 * A pair of members has two *trays*, one in the area of each, and they swap them at every such step: each fills
 * the tray that it emptied last. Its cache still holds those lines, so they cross between the cores once a step and not
 * twice, which more than doubles the speed between L3 caches. Nobody needs to wait for a tray, since the peer was done
 * with it before it posted the previous step. Blocks that are too long for trays, or too short to gain, go in the
 * step's data.
 *
 * Only the *zones* that a step uses are swapped. Otherwise a short block would leave the rest of each tray in the
 * wrong cache for the next long one. */
#pragma once
#include "collectives/forms.h"

enum { ZONE_BYTES = TRAYS_BYTES / 32 };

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

/* How many of a block's `part` bytes lie in one piece from `at`, which is 0 or the end of a piece. */
static inline size_t blocks_piece(const struct context *context, size_t part, size_t at) {
    if (part - at <= ZONE_BYTES || !blocks_on_trays(context, part))
        return part - at;
    uint64_t zones = context->swapped_zones >> at / ZONE_BYTES, unlike = zones & 1 ? ~zones : zones;
    return unlike ? least(part - at, (size_t)__builtin_ctzll(unlike) * ZONE_BYTES) : part - at;
}

/* A place in one of the two trays shared with the member `distance` ahead. */
static inline char *blocks_tray(const struct context *context, int distance, size_t at, bool to_fill) {
    bool at_home = to_fill == (context->swapped_zones >> at / ZONE_BYTES & 1);
    struct stores *home = context->stores[at_home ? context->me : step_ahead(context, distance)];
    return home->trays + (size_t)((at_home ? distance : context->member_count - distance) - 1) * context->tray_bytes +
           at;
}

/* Posts `part` bytes from `first + rank * pitch` for each peer. */
static inline bool blocks_post(struct context *context, const char *first, size_t pitch, size_t part) {
    bool trays = blocks_on_trays(context, part);
    size_t bytes = trays ? 0 : part * (size_t)(context->member_count - 1);
    bool stream = !trays && context->copying.streams_to_peers;
    char *room = step_begin(context, bytes, true);
    if (!room || (trays && !context_stores(context, context->me)))
        return false;
    context->data_in_stores |= trays; /* so that a member's are reached when it is awaited */
    if (trays)
        context->swapped_zones ^= UINT32_MAX >> (32 - divide_up(part, ZONE_BYTES));
    for (size_t at = 0, piece; at < part; at += piece) {
        piece = blocks_piece(context, part, at);
        for (int k = 1; k < context->member_count; k++)
            copy_bytes(trays ? blocks_tray(context, k, at, true) : room + (size_t)(k - 1) * part,
                       first + (size_t)step_ahead(context, k) * pitch + at, piece, stream);
    }
    if (stream)
        copy_fence();
    step_post(context);
    return true;
}

/* The piece from `at` of what the member `distance` ahead posted for this rank, once it has been awaited. */
static inline const char *blocks_from(const struct context *context, int distance, size_t part, size_t at) {
    if (blocks_on_trays(context, part))
        return blocks_tray(context, distance, at, false);
    return step_data(context, step_ahead(context, distance)) + (size_t)(context->member_count - 1 - distance) * part;
}

/* alltoall and reduce_scatter_block, of input blocks that are `pitch` bytes apart. With a pitch of 0 they are allgather
 * and allreduce, which is the quickest way to do those between two members. */
bool blocks_exchange(struct context *context, const struct call *call, size_t pitch);
bool blocks_fold(struct context *context, const struct call *call, size_t pitch);
