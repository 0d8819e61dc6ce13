/* Each leaf posts the size of its block. A short block is in that note, and a middling one follows by channel, so
 * neither waits for the root. For a long one the root answers with an offer, and lends its room if it can. */
#include "collectives/linear.h"
#include "collectives/pairs.h"

struct note {
    uint64_t bytes;
    char data[FAR_BYTES - sizeof(uint64_t)];
};

static bool is_in_note(size_t bytes) { return bytes <= sizeof((struct note *)0)->data; }

static bool as_leaf(struct context *context, const struct call *call, bool may_lend) {
    struct note *note = (struct note *)step_begin(context, sizeof *note, true);
    struct region block = call_sent(call, context->me, call->root);
    struct offer offer = {.way = WAY_BY_CHANNEL};
    struct borrowed room;
    if (!note)
        return false;
    note->bytes = block.bytes;
    if (is_in_note(block.bytes))
        region_pack(note->data, &block);
    step_post(context);
    if (is_in_note(block.bytes))
        return true;
    if (may_lend && block.bytes > KERNEL_FROM &&
        !channel_receive(context, call->root, region_of(&offer, sizeof offer), sizeof offer))
        return false;
    if (offer.way != WAY_LENT)
        return channel_send(context, call->root, block);
    if (!remote_borrow(context, call->root, offer.loan, block.bytes, &room) ||
        !remote_copy(context, &room, 0, NULL, &block, true, context->copying.streams_output))
        return false;
    copy_fence();
    return channel_send(context, call->root, pairs_receipt(context));
}

static bool read_note(struct context *context, const struct call *call, int peer, bool may_lend,
                      struct transfers *transfers) {
    const struct note *note = (const struct note *)step_data(context, peer);
    const struct region *room = &call->receives[peer];
    if (!step_await(context, peer))
        return false;
    size_t bytes = note->bytes;
    if (!call_accepts(call, bytes, room->bytes))
        return context_fail_pair(context, peer, bytes, context->me, room->bytes);
    if (is_in_note(bytes)) {
        region_unpack_some(room, note->data, bytes);
        return true;
    }
    struct offer offer = pairs_offer(context, room, bytes, may_lend);
    bool lent = offer.way == WAY_LENT;
    transfers_add(transfers, peer, false, lent ? pairs_receipt(context) : *room, lent ? 1 : bytes);
    return !may_lend || bytes <= KERNEL_FROM || channel_send(context, peer, region_of(&offer, sizeof offer));
}

static bool gather_notes(struct context *context, const struct call *call, bool may_lend) {
    struct transfers transfers;
    if (context->me != call->root)
        return as_leaf(context, call, may_lend);
    if (!transfers_open(context, &transfers) || !step_post_bytes(context, NULL, sizeof(struct note), false))
        return false;
    for (int k = 1; k < context->member_count; k++)
        if (!read_note(context, call, step_ahead(context, k), may_lend, &transfers))
            return false;
    step_complete(context);
    linear_keep_own(context, call);
    return transfers_run(context, &transfers);
}

static bool by_segment(struct context *context, const struct call *call) { return gather_notes(context, call, false); }
static bool by_loans(struct context *context, const struct call *call) { return gather_notes(context, call, true); }

static bool by_library(struct context *context, const struct call *call) {
    size_t limit = library_pair_limit(context);
    bool root = context->rank == call->root;
    struct v_side out, in;
    if (!library_describe(context, call, limit, &out, &in))
        return false;
    if (root)
        in.counts[context->rank] = 0;
    if (!LIBRARY_CALL(context, GATHERV, root ? (void *)mpi.is.in_place : out.start, root ? 0 : *out.counts, mpi.is.byte,
                      in.start, in.counts, in.offsets, mpi.is.byte, call->root))
        return false;
    library_unpack(context, call, &in);
    linear_keep_own(context, call);
    return linear_move(context, call, limit);
}

const struct forms gatherv_forms = {by_segment, by_loans, by_library};
