/* Each node folds its members' vectors, so that every leader has its lane's slice. In a reduce the slices then go up a
 * tree. In an allreduce each lane combines them by recursive doubling, and the nodes share the results.
 *
 * Paper: Bayatpour et al., "Scalable reduction collectives with data partitioning-based multi-leader design", 2017.
 * Cost, for m nodes: lg m rounds between nodes for short data; for long data twice that, and 2 vectors leave a node. */
#include "cluster/lanes.h"
#include "cluster/node_aware.h"

/* While a node has more to send, each slice is halved in each round, and put together again on the way back. */
enum { HALVING_FROM = 32 << 10, LEAST_SLICE = 4 << 10 };

struct reduction {
    struct context *context;
    struct lanes lanes;
    int element, op;
    size_t pass_bytes;
    char *spare, *result; /* room for a slice, and for a pass */
};

static bool open_reduction(struct context *context, const struct call *call, int root, size_t bytes,
                           struct reduction *r) {
    *r = (struct reduction){context, .element = call->element, .op = call->op == OP_AVG ? OP_SUM : call->op};
    size_t members = (size_t)context->nodes->smallest;
    /* All members help one leader to fold, but several leaders fold alone. So it is one, or all. */
    bool all = bytes >= most(2 * LANE_BYTES, members * LEAST_SLICE) && 2 * members > (size_t)context->nodes->largest;
    lanes_open(context, &r->lanes, root, all ? SIZE_MAX : 0);
    size_t count = (size_t)r->lanes.count;
    size_t slice = round_up(least(divide_up(bytes, count), most(LANE_BYTES, 4 * LANE_PASS_BYTES / most(count, 4))), 64);
    r->pass_bytes = (size_t)r->lanes.count * slice;
    r->spare = context_scratch(context, SCRATCH_DATA, slice + (call->collective == ALLREDUCE ? 0 : r->pass_bytes));
    r->result = r->spare ? r->spare + slice : NULL;
    return r->spare;
}

/* Leaves each leader's slice of the node's result at its place in `output`. */
static bool fold_node(const struct reduction *r, const char *input, char *output, size_t bytes) {
    struct context *context = r->context;
    const struct lanes *lanes = &r->lanes;
    struct call call = {REDUCE,
                        r->element,
                        r->op,
                        lanes_member(lanes, lanes->here, 0),
                        bytes,
                        .input = input,
                        .output = lanes->own < 0 ? NULL : lanes_slice(lanes, lanes->own, output, bytes).start};
    if (!context->areas)
        return input == output || (copy_bytes(output, input, bytes, false), true);
    if (lanes->count == 1)
        return reduce_forms.shm(context, &call);
    struct region *slices = context_scratch(context, SCRATCH_TRANSFERS, (size_t)context->member_count * sizeof *slices);
    for (int lane = 0; slices && lane < context->member_count; lane++)
        slices[lanes_member(lanes, lanes->here, lane)] = lanes_slice(lanes, lane, input, bytes);
    call.collective = REDUCE_SCATTER;
    call.sends = slices;
    return slices && reduce_scatter_forms.shm(context, &call);
}

/* With the lane's leader in another node. Either region may be empty. */
static bool trade(const struct reduction *r, int node, struct region out, struct region in) {
    int rank = lanes_rank(&r->lanes, node, r->lanes.own);
    struct transfer both[] = {{.rank = rank, .sending = true, .bytes = out.bytes, .regions = &out},
                              {.rank = rank, .bytes = in.bytes, .regions = &in}};
    return channel_exchange(r->context, both, 2);
}

/* The lower node's operand comes first, so that two nodes which fold the same pair get the same bits. */
static bool trade_and_fold(const struct reduction *r, int node, struct region out, struct region own) {
    bool first = r->lanes.here < node;
    if (!trade(r, node, out, region_of(r->spare, own.bytes)))
        return false;
    reduce_pair(own.start, first ? own.start : r->spare, first ? r->spare : own.start,
                quotient(own.bytes, element_bytes[r->element]), r->element, r->op);
    return true;
}

/* Among the first `count` nodes, a power of two, from the round at this distance on. */
static bool combine(const struct reduction *r, struct region slice, int distance, int count) {
    int partner = r->lanes.here ^ distance;
    if (distance == count)
        return true;
    if (slice.bytes < LINE || slice.bytes * (size_t)r->lanes.count < HALVING_FROM || 2 * distance == count)
        return trade_and_fold(r, partner, slice, slice) && combine(r, slice, 2 * distance, count);
    size_t half = round_up(slice.bytes / 2, 64);
    struct region halves[] = {region_of(slice.start, half), region_of(slice.start + half, slice.bytes - half)};
    struct region kept = halves[partner < r->lanes.here], given = halves[partner > r->lanes.here];
    return trade_and_fold(r, partner, given, kept) && combine(r, kept, 2 * distance, count) &&
           trade(r, partner, kept, given);
}

/* Each node beyond the last power of two is the guest of one within it. */
static bool combine_all(const struct reduction *r, struct region slice) {
    int nodes = r->lanes.nodes->count, count = 1 << (31 - __builtin_clz((unsigned)nodes)),
        other = r->lanes.here ^ count;
    struct region none = region_of(NULL, 0);
    if (other < count)
        return trade(r, other, slice, none) && trade(r, other, none, slice);
    return (other >= nodes || trade_and_fold(r, other, none, slice)) && combine(r, slice, 1, count) &&
           (other >= nodes || trade(r, other, slice, none));
}

static bool allreduce_pass(const struct reduction *r, const char *input, char *output, size_t bytes) {
    return fold_node(r, input, output, bytes) &&
           (r->lanes.own < 0 || combine_all(r, lanes_slice(&r->lanes, r->lanes.own, output, bytes))) &&
           lanes_share_slices(r->context, &r->lanes, output, bytes);
}

bool node_aware_allreduce(struct context *context, const struct call *call) {
    struct reduction r;
    bool well = open_reduction(context, call, 0, call->bytes, &r);
    for (size_t done = 0; well && done < call->bytes; done += r.pass_bytes)
        well = allreduce_pass(&r, call->input + done, call->output + done, least(call->bytes - done, r.pass_bytes));
    return well;
}

bool node_aware_barrier(struct context *context, const struct call *call) {
    (void)call;
    return node_aware_allreduce(
        context, &(struct call){ALLREDUCE, TYPE_UINT8, OP_BOR, .bytes = 1, .input = "", .output = &context->receipt});
}

/* An allreduce, of which each rank keeps its block. In place, a pass overwrites only bytes that are spent. */
bool node_aware_reduce_scatter(struct context *context, const struct call *call) {
    struct region own = call_sent(call, context->rank, context->rank);
    size_t bytes = call->bytes * (call->sends ? 1 : (size_t)context->size);
    size_t start = own.bytes ? (size_t)(own.start - call->input) : 0;
    struct reduction r;
    bool well = open_reduction(context, call, 0, bytes, &r);
    for (size_t done = 0; well && done < bytes; done += r.pass_bytes) {
        size_t part = least(bytes - done, r.pass_bytes), from = most(start, done),
               to = least(start + own.bytes, done + part);
        if ((well = allreduce_pass(&r, call->input + done, r.result, part)) && from < to)
            copy_bytes(call->output + (from - start), r.result + (from - done), to - from, false);
    }
    return well;
}

static bool pass_up(const struct reduction *r, const struct tree *tree, char *output, size_t bytes) {
    const struct lanes *lanes = &r->lanes;
    struct region slice = lanes_slice(lanes, lanes->own, output, bytes), none = region_of(NULL, 0);
    struct transfers transfers;
    for (int k = tree->count; k-- > 0;)
        if (!trade_and_fold(r, tree->children[k], none, slice))
            return false;
    if (lanes->here || lanes->own)
        return channel_send(r->context,
                            lanes->here ? lanes_rank(lanes, tree->parent, lanes->own) : lanes_rank(lanes, 0, 0), slice);
    if (!transfers_open(r->context, &transfers))
        return false;
    for (int lane = 1; lane < lanes->count; lane++) {
        slice = lanes_slice(lanes, lane, output, bytes);
        transfers_add(&transfers, lanes_rank(lanes, 0, lane), false, slice, slice.bytes);
    }
    return transfers_run(r->context, &transfers);
}

bool node_aware_reduce(struct context *context, const struct call *call) {
    struct reduction r;
    if (!open_reduction(context, call, call->root, call->bytes, &r))
        return false;
    struct tree tree = tree_for(&r.lanes, call->bytes);
    for (size_t done = 0; done < call->bytes; done += r.pass_bytes) {
        size_t part = least(call->bytes - done, r.pass_bytes);
        char *output = call->output ? call->output + done : r.result;
        if (!fold_node(&r, call->input + done, output, part) || (r.lanes.own >= 0 && !pass_up(&r, &tree, output, part)))
            return false;
    }
    return true;
}
