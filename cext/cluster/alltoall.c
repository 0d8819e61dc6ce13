/* What a node has for another is cut into f *bundles*: bundle j has the blocks of all its members for the other's
 * members j, j + f, and so on. Each bundle is one message. A node deals its bundles out among its members, who are
 * their *agents*, and likewise those that arrive. So there is an alltoall within each node, one round between the
 * agents, and a second alltoall within each node.
 *
 * Short blocks make one bundle. As they grow so does f, until it is the size of a node: then each bundle goes straight
 * to the rank that it is for, and this is the parallel split whose rows are the nodes.
 *
 * Paper: Träff and Rougier, "MPI collectives and datatypes for hierarchical all-to-all communication", 2014.
 * Cost, for m nodes: 1 round between nodes, in which f (m - 1) messages leave each. */
#include "cluster/lanes.h"
#include "cluster/node_aware.h"

enum { PASS_BYTES = 4 << 20 };

struct pass {
    struct context *context;
    const struct call *call;
    const struct nodes *nodes;
    int here, members, factor, bundles; /* of all other nodes together; bundle b has the agent b modulo the members */
    size_t done, part;                  /* of each block */
    size_t *out, *in;                   /* by member: the bytes of an exchange within the node */
    char *own, *leaving, *arriving, *sorted;
};

static int destination(const struct pass *pass, int bundle) {
    return (pass->here + bundle / pass->factor + 1) % pass->nodes->count;
}

static int origin(const struct pass *pass, int bundle) {
    return (pass->here + pass->nodes->count - bundle / pass->factor - 1) % pass->nodes->count;
}

/* For how many members of a node a bundle has blocks. */
static size_t width(const struct pass *pass, int bundle, int node) {
    return (size_t)((nodes_size(pass->nodes, node) - bundle % pass->factor + pass->factor - 1) / pass->factor);
}

static size_t blocks_arriving(const struct pass *pass, int bundle) {
    return (size_t)nodes_size(pass->nodes, origin(pass, bundle)) * width(pass, bundle, pass->here);
}

static int agent(const struct pass *pass, int bundle, int node) {
    return nodes_rank(pass->nodes, node, bundle % nodes_size(pass->nodes, node));
}

static char *append(const struct pass *pass, char *to, const char *block) {
    copy_bytes(to, block, pass->part, false);
    return to + pass->part;
}

/* Both buffers have their members' bytes one after another. */
static bool exchange_within(const struct pass *pass, const char *out, char *in) {
    struct context *context = pass->context;
    struct transfers transfers;
    if (!transfers_open(context, &transfers))
        return false;
    for (int k = 0; k < pass->members; out += pass->out[k], in += pass->in[k], k++) {
        int rank = nodes_rank(pass->nodes, pass->here, k);
        if (k == context->me)
            copy_bytes(in, out, pass->out[k], false);
        transfers_add(&transfers, rank, true, region_of(out, pass->out[k]), k == context->me ? 0 : pass->out[k]);
        transfers_add(&transfers, rank, false, region_of(in, pass->in[k]), k == context->me ? 0 : pass->in[k]);
    }
    return transfers_run(context, &transfers);
}

/* Leaves a row from each member in `leaving`: its block for this rank, and then those for this rank's bundles. */
static bool give_to_agents(const struct pass *pass) {
    const char *input = pass->call->input + pass->done;
    size_t pitch = pass->call->bytes;
    char *next = pass->own;
    for (int k = 0; k < pass->members; k++) {
        const char *row = next;
        next = append(pass, next, input + (size_t)nodes_rank(pass->nodes, pass->here, k) * pitch);
        for (int bundle = k; bundle < pass->bundles; bundle += pass->members)
            for (int node = destination(pass, bundle), to = bundle % pass->factor; to < nodes_size(pass->nodes, node);
                 to += pass->factor)
                next = append(pass, next, input + (size_t)nodes_rank(pass->nodes, node, to) * pitch);
        pass->out[k] = (size_t)(next - row);
    }
    for (int k = 0; k < pass->members; k++)
        pass->in[k] = pass->out[pass->context->me];
    return exchange_within(pass, pass->own, pass->leaving);
}

static bool exchange_bundles(const struct pass *pass) {
    struct transfers transfers;
    char *leaving = pass->leaving + pass->part, *arriving = pass->arriving;
    if (!transfers_open(pass->context, &transfers))
        return false;
    for (int bundle = pass->context->me; bundle < pass->bundles; bundle += pass->members) {
        struct region out = region_of(leaving, width(pass, bundle, destination(pass, bundle)) * pass->part);
        struct region in = region_of(arriving, blocks_arriving(pass, bundle) * pass->part);
        leaving += out.bytes;
        arriving += in.bytes;
        region_repeat(&out, (size_t)pass->members, (ptrdiff_t)*pass->in);
        transfers_add(&transfers, agent(pass, bundle, destination(pass, bundle)), true, out, out.bytes);
        transfers_add(&transfers, agent(pass, bundle, origin(pass, bundle)), false, in, in.bytes);
    }
    for (int k = 0; k < pass->members; k++)
        append(pass,
               pass->call->output + (size_t)nodes_rank(pass->nodes, pass->here, k) * pass->call->bytes + pass->done,
               pass->leaving + (size_t)k * *pass->in);
    return transfers_run(pass->context, &transfers);
}

static bool take_from_agents(const struct pass *pass) {
    int me = pass->context->me;
    char *next = pass->sorted;
    for (int k = 0; k < pass->members; k++) {
        const char *row = next, *arrived = pass->arriving;
        for (int bundle = me; bundle < pass->bundles; bundle += pass->members) {
            size_t blocks = blocks_arriving(pass, bundle), stride = width(pass, bundle, pass->here);
            for (size_t at = (size_t)(k / pass->factor); bundle % pass->factor == k % pass->factor && at < blocks;
                 at += stride)
                next = append(pass, next, arrived + at * pass->part);
            arrived += blocks * pass->part;
        }
        pass->out[k] = (size_t)(next - row);
        pass->in[k] = 0;
    }
    for (int bundle = me % pass->factor; bundle < pass->bundles; bundle += pass->factor)
        pass->in[bundle % pass->members] += (size_t)nodes_size(pass->nodes, origin(pass, bundle)) * pass->part;
    if (!exchange_within(pass, pass->sorted, pass->own))
        return false;
    for (size_t k = 0, at = 0, bytes; k < (size_t)pass->members; k++, at += bytes) {
        bytes = pass->in[k];
        pass->in[k] = at;
    }
    for (int bundle = me % pass->factor; bundle < pass->bundles; bundle += pass->factor) {
        size_t *at = &pass->in[bundle % pass->members];
        for (int node = origin(pass, bundle), from = 0; from < nodes_size(pass->nodes, node); from++, *at += pass->part)
            append(pass,
                   pass->call->output + (size_t)nodes_rank(pass->nodes, node, from) * pass->call->bytes + pass->done,
                   pass->own + *at);
    }
    return true;
}

static bool find_room(struct pass *pass, size_t block) {
    size_t members = (size_t)pass->members, own = (size_t)pass->context->size, leaving = members, arriving = 0;
    for (int bundle = pass->context->me; bundle < pass->bundles; bundle += pass->members) {
        leaving += members * width(pass, bundle, destination(pass, bundle));
        arriving += blocks_arriving(pass, bundle);
    }
    if (!(pass->out =
              context_scratch(pass->context, SCRATCH_DATA,
                              2 * members * sizeof(size_t) + (own + most(leaving, arriving) + arriving) * block)))
        return false;
    pass->in = pass->out + members;
    pass->own = (char *)(pass->in + members);
    pass->arriving = pass->own + own * block;
    pass->leaving = pass->sorted = pass->arriving + arriving * block;
    return true;
}

/* In place is safe, since a pass copies all its input first. */
bool node_aware_alltoall(struct context *context, const struct call *call) {
    const struct nodes *nodes = context->nodes;
    if (context->areas && !step_signal(context))
        return false;
    size_t largest = (size_t)nodes->largest,
           factor = least(most(largest * largest * call->bytes / LANE_BYTES, 1), largest);
    size_t block = least(call->bytes, most(PASS_BYTES / most((size_t)context->size, largest * largest / factor), 64));
    struct pass pass = {context,
                        call,
                        nodes,
                        nodes->seats[context->rank].node,
                        context->member_count,
                        (int)factor,
                        .bundles = (nodes->count - 1) * (int)factor};
    bool well = find_room(&pass, block);
    for (; well && (pass.part = part_of(call->bytes, pass.done, block)); pass.done += pass.part)
        well = give_to_agents(&pass) && exchange_bundles(&pass) && take_from_agents(&pass);
    return well;
}
