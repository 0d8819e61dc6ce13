/* The root's node shares the vector, each lane takes its slice down a tree, and the other nodes share their slices.
 * Cost, for m nodes: lg m rounds between nodes, and one vector enters each. */
#include "cluster/lanes.h"
#include "cluster/node_aware.h"

static bool pass_down(struct context *context, const struct lanes *lanes, const struct tree *tree,
                      struct region slice) {
    struct transfers transfers;
    if ((tree->parent >= 0 &&
         !channel_receive(context, lanes_rank(lanes, tree->parent, lanes->own), slice, slice.bytes)) ||
        !transfers_open(context, &transfers))
        return false;
    for (int k = 0; k < tree->count; k++)
        transfers_add(&transfers, lanes_rank(lanes, tree->children[k], lanes->own), true, slice, slice.bytes);
    return transfers_run(context, &transfers);
}

bool node_aware_bcast(struct context *context, const struct call *call) {
    struct lanes lanes;
    lanes_open(context, &lanes, call->root, call->bytes);
    struct tree tree = tree_for(&lanes, call->bytes);
    for (size_t done = 0, part; done < call->bytes; done += part) {
        struct region all =
            region_of(call->output + done, part = least(call->bytes - done, (size_t)lanes.count * LANE_PASS_BYTES));
        if ((!lanes.here && !lanes_share(context, &lanes, 1, &(struct holding){&all, part})) ||
            (lanes.own >= 0 && !pass_down(context, &lanes, &tree, lanes_slice(&lanes, lanes.own, all.start, part))) ||
            (lanes.here && !lanes_share_slices(context, &lanes, all.start, part)))
            return false;
    }
    return true;
}
