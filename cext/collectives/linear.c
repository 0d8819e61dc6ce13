#include "collectives/linear.h"
#include "transport/channel.h"

/* A reduction goes in passes, which bounds its scratch memory. */
enum { PASS_BYTES = 4 << 20, LEAST_PIECE = 4 << 10 };

void linear_keep_own(const struct context *context, const struct call *call) {
    struct region from = call_sent(call, context->rank, context->rank),
                  to = call_received(call, context->rank, context->rank);
    if (!from.bytes || !to.bytes)
        return;
    bool stream = context->copying.streams_output;
    region_copy(&to, &from, stream);
    if (stream)
        copy_fence();
}

static int ahead(const struct context *context, int distance) { return (context->rank + distance) % context->size; }

bool linear_move(struct context *context, const struct call *call, size_t beyond) {
    struct transfers transfers;
    if (!transfers_open(context, &transfers))
        return false;
    for (int k = 1; k < context->size; k++) {
        int peer = ahead(context, k);
        struct region sent = call_sent(call, context->rank, peer), received = call_received(call, context->rank, peer);
        transfers_add(&transfers, peer, true, sent, sent.bytes > beyond ? sent.bytes : 0);
        transfers_add(&transfers, peer, false, received, received.bytes > beyond ? received.bytes : 0);
    }
    return transfers_run(context, &transfers);
}

/* One pass of a reduction. A rank's slice is its block, or else its share of the vector. */
struct pass {
    const struct call *call;
    size_t done, piece, share;
    char *operands, *results; /* a piece for each rank */
    struct transfers transfers;
};

static bool scatters(const struct call *call) { return row_of(call)->input != SHAPE_ONE; }

/* The pass's part of the slice of `rank`, in the input. */
static struct region slice_of(const struct context *context, const struct pass *pass, int rank) {
    const struct call *call = pass->call;
    size_t first = least((size_t)rank * pass->share, call->bytes);
    struct region slice = scatters(call) ? call_sent(call, context->rank, rank)
                                         : region_of(call->input + first, part_of(call->bytes, first, pass->share));
    size_t part = part_of(slice.bytes, pass->done, pass->piece);
    return region_of(part ? slice.start + pass->done : call->input, part);
}

static void add(struct pass *pass, int rank, bool sending, const char *start, size_t bytes) {
    transfers_add(&pass->transfers, rank, sending, region_of(start, bytes), bytes);
}

/* In place, a pass overwrites only bytes that it has sent or set aside. */
static bool collect_operands(struct context *context, struct pass *pass, const char **sources) {
    size_t own = slice_of(context, pass, context->rank).bytes;
    for (int k = 0; k < context->size; k++) {
        int peer = ahead(context, k);
        struct region slice = slice_of(context, pass, peer);
        char *operand = pass->operands + (size_t)peer * pass->piece;
        sources[peer] = operand;
        if (k == 0) {
            copy_bytes(operand, slice.start, own, false);
            continue;
        }
        add(pass, peer, true, slice.start, slice.bytes);
        add(pass, peer, false, operand, own);
    }
    return transfers_run(context, &pass->transfers);
}

static bool fold_and_spread(struct context *context, struct pass *pass, const char **sources) {
    const struct call *call = pass->call;
    size_t own = slice_of(context, pass, context->rank).bytes, count = own / element_bytes[call->element];
    bool prefixes = row_of(call)->flow == FLOW_UP_TO_SELF || row_of(call)->flow == FLOW_BELOW_SELF;
    if (prefixes)
        reduce_prefixes(pass->results, pass->piece, sources, context->size, count, call->element, call->op);
    else if (own)
        reduce_fold(scatters(call) ? call->output + pass->done : pass->results, sources, context->size, count,
                    call->element, call->op);
    for (int k = 0; k < context->size && !scatters(call); k++) {
        int peer = ahead(context, k), folded = call_source_count(call, peer, context->size);
        struct region slice = slice_of(context, pass, peer);
        const char *result = pass->results + (prefixes && folded ? (size_t)(folded - 1) * pass->piece : 0);
        if (k && folded)
            add(pass, peer, true, result, own);
        if (k && call->output)
            add(pass, peer, false, call->output + (slice.start - call->input), slice.bytes);
        else if (call->output)
            copy_bytes(call->output + (slice.start - call->input), result, own, false);
    }
    return transfers_run(context, &pass->transfers);
}

static bool reduce(struct context *context, const struct call *call) {
    size_t size = (size_t)context->size;
    struct pass pass = {.call = call, .share = round_up(divide_up(call->bytes, size), 64)};
    size_t longest = scatters(call) ? 0 : pass.share;
    for (int k = 0; scatters(call) && k < context->size; k++)
        longest = most(longest, call_sent(call, context->rank, k).bytes);
    pass.piece = least(round_up(longest, 64), most(LEAST_PIECE, PASS_BYTES / size / 64 * 64));
    if (!(pass.operands = context_scratch(context, SCRATCH_DATA, size * (2 * pass.piece + sizeof(char *)))) ||
        !transfers_open(context, &pass.transfers))
        return false;
    pass.results = pass.operands + size * pass.piece;
    const char **sources = (const char **)(pass.results + size * pass.piece);
    for (; pass.done < longest; pass.done += pass.piece)
        if (!collect_operands(context, &pass, sources) || !fold_and_spread(context, &pass, sources))
            return false;
    return true;
}

bool linear_run(struct context *context, const struct call *call) {
    const struct row *row = row_of(call);
    struct call apart = *call;
    if (row->reduces)
        return reduce(context, call);
    if (row->input == SHAPE_BLOCKS && call->input == call->output) {
        size_t whole = call->bytes * (size_t)context->size;
        char *copy = context_scratch(context, SCRATCH_DATA, whole);
        if (!copy)
            return false;
        copy_bytes(copy, call->input, whole, false);
        apart.input = copy;
    }
    linear_keep_own(context, &apart);
    return linear_move(context, &apart, 0);
}
