#include "cluster/lanes.h"

#include "transport/step.h"

void lanes_open(const struct context *context, struct lanes *lanes, int root, size_t bytes) {
    const struct nodes *nodes = context->nodes;
    *lanes = (struct lanes){nodes, (int)least(most(bytes / LANE_BYTES, 1), (size_t)nodes->smallest),
                            .root_node = nodes->seats[root].node, .root_member = nodes->seats[root].member};
    lanes->here = (nodes->seats[context->rank].node - lanes->root_node + nodes->count) % nodes->count;
    int lane = (context->me - lanes_member(lanes, lanes->here, 0) + context->member_count) % context->member_count;
    lanes->own = lane < lanes->count ? lane : -1;
}

struct tree tree_binomial(const struct lanes *lanes) {
    int here = lanes->here, count = lanes->nodes->count;
    struct tree tree;
    tree.parent = here ? here & (here - 1) : -1;
    tree.count = 0;
    for (int distance = here ? (here & -here) / 2 : 1 << (31 - __builtin_clz((unsigned)count)); distance; distance /= 2)
        if (here + distance < count)
            tree.children[tree.count++] = here + distance;
    return tree;
}

struct tree tree_for(const struct lanes *lanes, size_t bytes) {
    if (bytes < LANE_BYTES)
        return tree_binomial(lanes);
    int first = 2 * lanes->here + 1;
    return (struct tree){lanes->here ? (lanes->here - 1) / 2 : -1,
                         (int)part_of((size_t)lanes->nodes->count, (size_t)first, 2),
                         {first, first + 1}};
}

static struct cursor *open_cursors(struct context *context, int count, const struct holding *holdings) {
    struct cursor *cursors = context_scratch(context, SCRATCH_REQUESTS, (size_t)count * sizeof *cursors);
    for (int lane = 0; cursors && lane < count; lane++)
        if (holdings[lane].bytes)
            cursor_start(&cursors[lane], holdings[lane].regions);
    return cursors;
}

bool lanes_share(struct context *context, const struct lanes *lanes, int count, const struct holding *holdings) {
    struct cursor *cursors = open_cursors(context, count, holdings);
    int own = lanes->own < count ? lanes->own : -1;
    size_t longest = 0;
    for (int lane = 0; context->areas && lane < count; lane++)
        longest = most(longest, holdings[lane].bytes);
    for (size_t done = 0; cursors && done < longest; done += OUTBOX_BYTES) {
        size_t part = own < 0 ? 0 : part_of(holdings[own].bytes, done, OUTBOX_BYTES);
        char *room = step_begin(context, part_of(longest, done, OUTBOX_BYTES), part);
        if (!room)
            return false;
        if (part)
            cursor_pack(room, &cursors[own], part);
        step_post(context);
        for (int k = 1; k <= count; k++) {
            int lane = (own + k) % count, leader = lanes_member(lanes, lanes->here, lane);
            if (lane == own || !(part = part_of(holdings[lane].bytes, done, OUTBOX_BYTES)))
                continue;
            if (!step_await(context, leader))
                return false;
            cursor_unpack(&cursors[lane], step_data(context, leader), part);
        }
    }
    return cursors;
}

bool lanes_share_slices(struct context *context, const struct lanes *lanes, char *start, size_t bytes) {
    size_t count = (size_t)lanes->count;
    struct region *slices =
        context_scratch(context, SCRATCH_TRANSFERS, count * (sizeof *slices + sizeof(struct holding)));
    if (!slices)
        return false;
    struct holding *holdings = (struct holding *)(slices + count);
    for (int lane = 0; lane < lanes->count; lane++) {
        slices[lane] = lanes_slice(lanes, lane, start, bytes);
        holdings[lane] = (struct holding){&slices[lane], slices[lane].bytes};
    }
    return lanes_share(context, lanes, lanes->count, holdings);
}
