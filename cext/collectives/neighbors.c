#include "collectives/neighbors.h"

#include "transport/channel.h"

/* A pair's blocks match in order. But along an axis, what is sent downwards arrives from above, which matters where
 * both neighbours are one rank. */
static int block_for_turn(const struct neighbors *neighbors, int turn) { return turn ^ neighbors->cartesian; }

static bool keep_own(struct context *context, const struct call *call) {
    const struct neighbors *neighbors = call->neighbors;
    for (int turn = 0, sent = 0; turn < neighbors->degrees[1]; turn++) {
        int block = block_for_turn(neighbors, turn);
        if (neighbors->ranks[1][block] != context->rank)
            continue;
        while (sent < neighbors->degrees[0] && neighbors->ranks[0][sent] != context->rank)
            sent++;
        struct region from = sent < neighbors->degrees[0] ? call->sends[sent++] : region_of(NULL, 0);
        struct cursor cursors[2];
        if (!call_accepts(call, from.bytes, call->receives[block].bytes))
            return context_fail_pair(context, context->rank, from.bytes, context->rank, call->receives[block].bytes);
        cursor_start(&cursors[0], &call->receives[block]);
        cursor_start(&cursors[1], &from);
        cursor_copy(&cursors[0], &cursors[1], from.bytes, false);
    }
    return true;
}

bool neighbors_exchange(struct context *context, const struct call *call) {
    const struct neighbors *neighbors = call->neighbors;
    size_t most = (size_t)(neighbors->degrees[0] + neighbors->degrees[1]);
    struct transfer *transfers = context_scratch(context, SCRATCH_TRANSFERS, most * sizeof *transfers),
                    *next = transfers;
    for (int side = 0; transfers && side < 2; side++) {
        for (int turn = 0; turn < neighbors->degrees[side]; turn++) {
            int block = side ? block_for_turn(neighbors, turn) : turn, rank = neighbors->ranks[side][block];
            const struct region *region = &(side ? call->receives : call->sends)[block];
            if (rank >= 0 && rank != context->rank)
                transfer_set(next++, rank, !side, region, region->bytes);
        }
    }
    return transfers && keep_own(context, call) &&
           channel_exchange_framed(context, transfers, (int)(next - transfers), call->takes_less);
}
