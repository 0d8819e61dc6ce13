/* The root posts an offer for each rank, a few ranks to a step. Short blocks are in that note, middling ones follow by
 * channel, and long ones are lent if they can be. The root waits only for room, and for the return of its loans. */
#include "collectives/linear.h"
#include "collectives/pairs.h"

enum { OFFERS = 32 };

static bool post_offers(struct context *context, const struct call *call, int first, bool may_lend,
                        struct transfers *transfers) {
    int count = (int)least(OFFERS, (size_t)(context->member_count - first));
    char *note = step_begin(context, FAR_BYTES, true);
    size_t used = (size_t)count * sizeof(struct offer);
    if (!note)
        return false;
    for (int peer = first; peer < first + count; peer++) {
        const struct region *block = &call->sends[peer];
        struct offer *offer = (struct offer *)note + (peer - first);
        if (peer == context->me)
            continue;
        if (block->bytes <= FAR_BYTES - used) {
            *offer = (struct offer){.bytes = block->bytes, .way = WAY_IN_NOTE, .place = (uint32_t)used};
            region_pack(note + used, block);
            used += block->bytes;
        } else if ((*offer = pairs_offer(context, block, block->bytes, may_lend)).way == WAY_LENT) {
            transfers_add(transfers, peer, false, pairs_receipt(context), 1);
        } else {
            transfers_add(transfers, peer, true, *block, block->bytes);
        }
    }
    step_post(context);
    return true;
}

static bool as_root(struct context *context, const struct call *call, bool may_lend) {
    struct transfers transfers;
    if (!transfers_open(context, &transfers))
        return false;
    for (int first = 0; first < context->member_count; first += OFFERS)
        if (!post_offers(context, call, first, may_lend, &transfers))
            return false;
    bool lends = context->transport != BY_SEGMENT; /* then the own block hides the wait for the borrowers */
    if (lends)
        linear_keep_own(context, call);
    if (!transfers_run(context, &transfers))
        return false;
    if (!lends)
        linear_keep_own(context, call);
    return true;
}

static bool read_offer(struct context *context, const struct call *call, struct offer *offer) {
    if (!step_await(context, call->root))
        return false;
    const char *note = step_data(context, call->root);
    *offer = ((const struct offer *)note)[context->me % OFFERS];
    if (!call_accepts(call, offer->bytes, call->own->bytes))
        return context_fail_pair(context, call->root, offer->bytes, context->me, call->own->bytes);
    if (offer->way != WAY_IN_NOTE)
        return true;
    if (offer->place + offer->bytes > FAR_BYTES)
        return context_fail(context, FAULT_CORRUPT, call->root, 0);
    region_unpack_some(call->own, note + offer->place, offer->bytes);
    return true;
}

static bool as_leaf(struct context *context, const struct call *call) {
    struct offer offer = {0};
    struct borrowed block;
    for (int first = 0; first < context->member_count; first += OFFERS)
        if (!step_post_bytes(context, NULL, FAR_BYTES, false) ||
            (context->me / OFFERS == first / OFFERS && !read_offer(context, call, &offer)))
            return false;
    if (offer.way == WAY_IN_NOTE)
        return true;
    if (offer.way == WAY_BY_CHANNEL)
        return channel_receive(context, call->root, call_received(call, context->me, call->root), offer.bytes);
    struct region filled = *call->own; /* a copy goes by `bytes`, and stops there */
    filled.bytes = offer.bytes;
    if (!remote_borrow(context, call->root, offer.loan, offer.bytes, &block) ||
        !remote_copy(context, &block, 0, NULL, &filled, false, context->copying.streams_output))
        return false;
    copy_fence();
    return channel_send(context, call->root, pairs_receipt(context));
}

static bool by_segment(struct context *context, const struct call *call) {
    return context->me == call->root ? as_root(context, call, false) : as_leaf(context, call);
}

static bool by_loans(struct context *context, const struct call *call) {
    return context->me == call->root ? as_root(context, call, true) : as_leaf(context, call);
}

static bool by_library(struct context *context, const struct call *call) {
    size_t limit = library_pair_limit(context);
    bool root = context->rank == call->root;
    struct v_side out, in;
    if (!library_describe(context, call, limit, &out, &in))
        return false;
    if (!LIBRARY_CALL(context, SCATTERV, out.start, out.counts, out.offsets, mpi.is.byte,
                      root ? (void *)mpi.is.in_place : in.start, root ? 0 : *in.counts, mpi.is.byte, call->root))
        return false;
    if (!root)
        library_unpack(context, call, &in);
    linear_keep_own(context, call);
    return linear_move(context, call, limit);
}

const struct forms scatterv_forms = {by_segment, by_loans, by_library};
