/* allgather and allgatherv. The block of member k travels in lane k modulo the lanes. Each leader collects its lane's
 * blocks of its node, the lanes run Bruck's algorithm, and the nodes share what they have got. All of that is in place.
 * Cost, for m nodes: lg m rounds between nodes, and each block enters a node once. */
#include "cluster/lanes.h"
#include "cluster/node_aware.h"

static struct region block_of(const struct call *call, int rank) { return call_received(call, 0, rank); }

/* A lane's blocks of `count` nodes, from `first` on. It takes its regions from `*next`. */
static struct holding list_blocks(const struct call *call, const struct lanes *lanes, int lane, int first, int count,
                                  struct region **next) {
    struct holding holding = {*next, 0};
    for (int k = 0; k < count; k++) {
        int node = (first + k) % lanes->nodes->count;
        for (int member = lane; member < nodes_size(lanes->nodes, node); member += lanes->count) {
            struct region block = block_of(call, nodes_rank(lanes->nodes, node, member)), *last = *next - 1;
            if (holding.bytes && last->start + last->bytes == block.start)
                region_set(last, last->start, last->bytes + block.bytes);
            else if (block.bytes)
                *(*next)++ = block;
            holding.bytes += block.bytes;
        }
    }
    return holding;
}

static bool collect(struct context *context, const struct call *call, const struct lanes *lanes) {
    struct transfers transfers;
    if (lanes->own < 0)
        return channel_send(context, context->members[context->me % lanes->count].rank, block_of(call, context->rank));
    if (!transfers_open(context, &transfers))
        return false;
    for (int member = lanes->own + lanes->count; member < context->member_count; member += lanes->count) {
        struct region block = block_of(call, context->members[member].rank);
        transfers_add(&transfers, context->members[member].rank, false, block, block.bytes);
    }
    return transfers_run(context, &transfers);
}

static bool spread(struct context *context, const struct call *call, const struct lanes *lanes, struct region *room) {
    int nodes = lanes->nodes->count, here = lanes->here, own = lanes->own;
    for (int distance = 1; distance < nodes; distance *= 2) {
        int count = distance < nodes - distance ? distance : nodes - distance;
        struct region *next = room;
        struct holding out = list_blocks(call, lanes, own, here, count, &next);
        struct holding in = list_blocks(call, lanes, own, here + distance, count, &next);
        struct transfer both[] = {
            {.rank = lanes_rank(lanes, (here + nodes - distance) % nodes, own),
             .sending = true,
             .bytes = out.bytes,
             .regions = out.regions},
            {.rank = lanes_rank(lanes, (here + distance) % nodes, own), .bytes = in.bytes, .regions = in.regions}};
        if (!channel_exchange(context, both, 2))
            return false;
    }
    return true;
}

bool node_aware_allgather(struct context *context, const struct call *call) {
    size_t size = (size_t)context->size;
    struct region own = block_of(call, context->rank), *room;
    struct lanes lanes;
    lanes_open(context, &lanes, 0, call->bytes * (call->receives ? 1 : size) / (size_t)context->nodes->count);
    if (!(room = context_scratch(context, SCRATCH_DATA, size * (sizeof *room + sizeof(struct holding)))))
        return false;
    if (own.start != call->input)
        copy_bytes(own.start, call->input, own.bytes, false);
    if ((context->areas && !(step_signal(context) && collect(context, call, &lanes))) ||
        (lanes.own >= 0 && !spread(context, call, &lanes, room)))
        return false;
    struct holding *holdings = (struct holding *)(room + size);
    for (int lane = 0; lane < lanes.count; lane++)
        holdings[lane] = list_blocks(call, &lanes, lane, 0, lanes.nodes->count, &room);
    return lanes_share(context, &lanes, lanes.count, holdings);
}
