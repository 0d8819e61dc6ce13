#include "engine/compare.h"

#include <string.h>

#include "transport/channel.h"
#include "transport/step.h"

/* Up to here, a message between all pairs is cheap, and tells who is missing. */
enum { FEW_RANKS = 16 };

union message {
    struct {
        struct signature call;
        uint64_t sends, expects;
    };
    struct failure verdict;
};

struct link {
    union message out, in;
    struct region regions[2];
};

static bool exchange(struct context *context, struct link *links) {
    struct transfer *transfers = (struct transfer *)(links + context->size), *next = transfers;
    for (int rank = 0; rank < context->size; rank++) {
        for (int sending = 0; sending < 2 && rank != context->rank; sending++) {
            struct region *region = &links[rank].regions[sending];
            region_set(region, sending ? &links[rank].out : &links[rank].in, sizeof(union message));
            *next++ = (struct transfer){.rank = rank, .sending = sending, .bytes = region->bytes, .regions = region};
        }
    }
    return channel_exchange_aside(context, transfers, (int)(next - transfers));
}

static struct failure compare(const struct context *context, const struct call *call, const struct link *links) {
    for (int rank = 0; rank < context->size; rank++) {
        const union message *mine = &links[rank].out, *theirs = &links[rank].in;
        struct failure failure = {.ranks = {rank, context->rank}, .calls = {theirs->call, mine->call}};
        if (rank == context->rank)
            continue;
        if (memcmp(&theirs->call, &mine->call, sizeof mine->call) != 0) {
            failure.fault = FAULT_MISMATCH;
        } else if (!call_accepts(call, theirs->sends, mine->expects)) {
            failure.fault = FAULT_PAIR;
            failure.calls[0].bytes = theirs->sends;
            failure.calls[1].bytes = mine->expects;
        }
        if (failure.fault)
            return failure;
    }
    return (struct failure){.fault = FAULT_NONE};
}

bool compare_across_nodes(struct context *context, const struct call *call) {
    size_t size = (size_t)context->size;
    bool pairwise = row_is_pairwise(row_of(call));
    struct link *links =
        context_scratch(context, SCRATCH_TRANSFERS, size * (sizeof *links + 2 * sizeof(struct transfer)));
    if (!links || (context->areas && !step_signal(context))) /* the members see that this rank has arrived */
        return false;
    memset(links, 0, size * sizeof *links);
    for (size_t k = 0; k < size; k++) {
        links[k].out.call = context->status.call;
        links[k].out.sends = pairwise ? call_sent(call, context->rank, (int)k).bytes : 0;
        links[k].out.expects = pairwise ? call_received(call, context->rank, (int)k).bytes : 0;
    }
    if (!exchange(context, links))
        return false;

    /* Only the receiver of a pair has seen its fault, so a second round tells everybody. */
    struct failure verdict = compare(context, call, links);
    for (size_t k = 0; k < size; k++)
        links[k].out.verdict = verdict;
    if (!exchange(context, links))
        return false;
    for (size_t k = 0; k < size && !verdict.fault; k++)
        verdict = links[k].in.verdict;
    return !verdict.fault || context_fail_with(context, &verdict);
}

/* Across nodes, in round k each rank hears from the one 2^k behind it. */
bool compare_flags(struct context *context, bool *flag) {
    bool *flags = context_spans_nodes(context) ? context_scratch(context, SCRATCH_OPERANDS, 2) : NULL;
    if (context->areas && !step_post_bytes(context, flag, 1, true))
        return false;
    if (!context_spans_nodes(context)) {
        bool done = step_await_all(context);
        for (int k = 0; done && k < context->size; k++)
            *flag |= *step_data(context, k);
        return done;
    }
    for (int distance = 1, size = context->size; flags && distance < size; distance *= 2) {
        struct region out = region_of(flags, 1), in = region_of(flags + 1, 1);
        struct transfer both[] = {
            {.rank = (context->rank + distance) % size, .sending = true, .bytes = 1, .regions = &out},
            {.rank = (context->rank + size - distance) % size, .bytes = 1, .regions = &in}};
        flags[0] = *flag;
        if (!channel_exchange_aside(context, both, 2))
            return false;
        *flag |= flags[1];
    }
    return flags;
}

static bool meet(struct context *context) { return compare_flags(context, &(bool){false}); }

/* A rank that has timed out still seems present in the first round, so only a second shows that all are. */
bool compare_arrivals(struct context *context, const struct call *call) {
    return context->size <= FEW_RANKS ? compare_across_nodes(context, call) : meet(context) && meet(context);
}
