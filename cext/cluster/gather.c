/* gather, and scatter, which is the same backwards. Each node gathers to its leader, and the blocks go up a binomial
 * tree. A leader holds those of its subtree, sorted by node, and the root sorts them by rank.
 * Cost, for m nodes: lg m rounds between nodes, and one message leaves each. */
#include "cluster/lanes.h"
#include "cluster/node_aware.h"

enum { PASS_BYTES = 4 << 20 };

struct pass {
    struct lanes lanes;
    struct tree tree;
    int end;                 /* the subtree has the nodes from this one up to there */
    size_t done, part, most; /* of each block */
    char *held;
};

static size_t ranks_before(const struct lanes *lanes, int node) {
    const int *first = lanes->nodes->first;
    int count = lanes->nodes->count, at = lanes->root_node + node;
    return (size_t)((at > count ? first[count] + first[at - count] : first[at]) - first[lanes->root_node]);
}

/* The blocks of the nodes from `first` up to `end`. */
static struct region held_for(const struct pass *pass, int first, int end) {
    size_t start = ranks_before(&pass->lanes, first);
    return region_of(pass->held + (start - ranks_before(&pass->lanes, pass->lanes.here)) * pass->part,
                     (ranks_before(&pass->lanes, end) - start) * pass->part);
}

static bool open_passes(struct context *context, const struct call *call, struct pass *pass) {
    const struct lanes *lanes = &pass->lanes;
    lanes_open(context, &pass->lanes, call->root, 0);
    int here = lanes->here, nodes = lanes->nodes->count;
    pass->tree = tree_binomial(lanes);
    pass->end = here && here + (here & -here) < nodes ? here + (here & -here) : nodes;
    pass->most = least(call->bytes, most(PASS_BYTES / (size_t)context->size, 64));
    pass->done = 0;
    size_t blocks = ranks_before(lanes, pass->end) - ranks_before(lanes, here);
    pass->held = lanes->own ? NULL : context_scratch(context, SCRATCH_DATA, blocks * pass->most);
    return lanes->own || pass->held;
}

static bool with_children(struct context *context, const struct pass *pass, bool sending) {
    struct transfers transfers;
    if (!transfers_open(context, &transfers))
        return false;
    for (int k = 0; k < pass->tree.count; k++) {
        const int *child = &pass->tree.children[k];
        struct region blocks = held_for(pass, *child, k ? child[-1] : pass->end);
        transfers_add(&transfers, lanes_rank(&pass->lanes, *child, 0), sending, blocks, blocks.bytes);
    }
    return transfers_run(context, &transfers);
}

/* In the root, its own buffer stands in for the parent. */
static bool with_parent(struct context *context, const struct call *call, const struct pass *pass, bool sending) {
    const struct nodes *nodes = pass->lanes.nodes;
    struct region all = held_for(pass, pass->lanes.here, pass->end);
    if (pass->lanes.here)
        return channel_exchange(context,
                                &(struct transfer){.rank = lanes_rank(&pass->lanes, pass->tree.parent, 0),
                                                   .sending = sending,
                                                   .bytes = all.bytes,
                                                   .regions = &all},
                                1);
    for (int k = 0; k < context->size; k++, all.start += pass->part) {
        int rank = nodes->ranks[(nodes->first[pass->lanes.root_node] + k) % context->size];
        size_t at = (size_t)rank * call->bytes + pass->done;
        if (!sending)
            copy_bytes(all.start, call->input + at, pass->part, false);
        else if (call->input || rank != call->root)
            copy_bytes(call->output + at, all.start, pass->part, false);
    }
    return true;
}

static bool within_node(struct context *context, const struct call *call, const struct pass *pass) {
    bool gathers = call->collective == GATHER;
    char *own = gathers ? (char *)call->input : call->output;
    own = own ? own + pass->done : NULL;
    struct call local = {call->collective, .root = lanes_member(&pass->lanes, pass->lanes.here, 0), .bytes = pass->part,
                         .input = gathers ? own : pass->held, .output = gathers ? pass->held : own};
    if (context->areas)
        return (gathers ? gather_forms : scatter_forms).shm(context, &local);
    if (own)
        copy_bytes(local.output, local.input, pass->part, false);
    return true;
}

bool node_aware_gather(struct context *context, const struct call *call) {
    struct pass pass;
    bool well = open_passes(context, call, &pass);
    for (; well && (pass.part = part_of(call->bytes, pass.done, pass.most)); pass.done += pass.part)
        well = within_node(context, call, &pass) &&
               (!pass.held || (with_children(context, &pass, false) && with_parent(context, call, &pass, true)));
    return well;
}

bool node_aware_scatter(struct context *context, const struct call *call) {
    struct pass pass;
    bool well = open_passes(context, call, &pass);
    for (; well && (pass.part = part_of(call->bytes, pass.done, pass.most)); pass.done += pass.part)
        well = (!pass.held || (with_parent(context, call, &pass, false) && with_children(context, &pass, true))) &&
               within_node(context, call, &pass);
    return well;
}
