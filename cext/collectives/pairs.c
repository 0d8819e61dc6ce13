#include "collectives/pairs.h"

struct offer pairs_offer(struct context *context, const struct region *block, size_t bytes, bool may_lend) {
    struct offer offer = {.bytes = bytes, .way = WAY_BY_CHANNEL};
    if (!may_lend || bytes <= KERNEL_FROM || block->layout.depth)
        return offer;
    offer.loan = remote_lend(context, block->start, bytes);
    if (offer.loan.transport != BY_SEGMENT) {
        offer.way = WAY_LENT;
        context->transport = (int)most((size_t)context->transport, offer.loan.transport);
    }
    return offer;
}

static uint64_t pair_hash(int sender, int receiver, size_t bytes) {
    uint64_t hash = ((uint64_t)sender << 32 | (uint32_t)receiver) * 0x9e3779b97f4a7c15u + bytes;
    hash = (hash ^ hash >> 31) * 0xc2b2ae3d27d4eb4fu;
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

/* The receiver of a bad pair fails, and the others learn why while they wait for it. */
static bool find_bad_pair(struct context *context, const struct call *call) {
    enum { AT_ONCE = FAR_BYTES / sizeof(uint64_t) };
    for (int first = 0; first < context->member_count; first += AT_ONCE) {
        uint64_t *sends = (uint64_t *)step_begin(context, FAR_BYTES, true);
        if (!sends)
            return false;
        for (int k = first; k < first + AT_ONCE && k < context->member_count; k++)
            sends[k - first] = call_sent(call, context->rank, context->members[k].rank).bytes;
        step_post(context);
        if (!step_await_all(context))
            return false;
        for (int k = 1; context->me >= first && context->me < first + AT_ONCE && k < context->member_count; k++) {
            int member = step_ahead(context, k), peer = context->members[member].rank;
            uint64_t sent = ((const uint64_t *)step_data(context, member))[context->me - first];
            size_t room = call_received(call, context->rank, peer).bytes;
            if (!call_accepts(call, sent, room))
                return context_fail_pair(context, peer, sent, context->rank, room);
        }
    }
    return step_barrier(context);
}

/* Each pair is added by its sender and taken away by its receiver, so the members' balances sum to 0. */
bool pairs_compare(struct context *context, const struct call *call) {
    uint64_t sum = 0;
    for (int k = 1; k < context->member_count; k++) {
        int me = context->rank, peer = context->members[step_ahead(context, k)].rank;
        sum += pair_hash(me, peer, call_sent(call, me, peer).bytes) -
               pair_hash(peer, me, call_received(call, me, peer).bytes);
    }
    if (!step_post_bytes(context, &sum, sizeof sum, true) || !step_await_all(context))
        return false;
    for (int k = 1; k < context->member_count; k++)
        sum += *(const uint64_t *)step_data(context, step_ahead(context, k));
    return !sum || find_bad_pair(context, call);
}
