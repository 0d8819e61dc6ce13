#include "engine/packing.h"

#include "base/hot.h"
#include "base/reduce.h"
#include "engine/compare.h"
#include "engine/dispatch.h"

/* Of a side. A pass stays in the cache between packing, sending and unpacking. */
enum { ONE_PASS_BYTES = 8 << 20, PASS_BYTES = 1 << 20, LEAST_PIECE = 32 << 10 };

struct job {
    struct context *context;
    struct prepared *prepared;
    const struct choice *choice;
    bool detached;
};

/* NumPy's logical reductions give 0 or 1 even of one operand; MPI's copy it. */
static inline bool run_call(const struct job *job, const struct call *call) {
    struct context *context = job->context;
    if (!(job->detached ? dispatch_to_library : dispatch)(context, call, job->choice))
        return false;
    if (call->op >= OP_LAND && call->op <= OP_LXOR && !job->prepared->arguments.as_mpi &&
        call_source_count(call, context->rank, context->size) == 1) {
        struct region result = call_received(call, context->rank, 0);
        reduce_pair(result.start, result.start, result.start, result.bytes / element_bytes[call->element],
                    call->element, OP_LOR);
    }
    return true;
}

struct block {
    const struct region *region;
    size_t offset, bytes;
};

static struct block output_block(const struct prepared *p, int k) {
    const struct call *call = &p->call;
    if (call->receives)
        return (struct block){&call->receives[k], 0, call->receives[k].bytes};
    return (struct block){&p->output, (size_t)k * p->pitch, call->sends ? p->pitch : call->bytes};
}

static struct block input_block(const struct prepared *p, int rank, int k) {
    const struct call *call = &p->call;
    if (p->in_place && row_of(call)->in_place == IN_PLACE_OWN_BLOCK)
        return output_block(p, rank);
    if (call->sends)
        return (struct block){&p->input, (size_t)(call->sends[k].start - call->sends->start), call->sends[k].bytes};
    return (struct block){&p->input, (size_t)k * call->bytes, call->receives ? p->input.bytes : call->bytes};
}

static size_t copy_piece(struct block block, size_t done, size_t piece, char *flat, bool packing) {
    size_t part = part_of(block.bytes, done, piece);
    struct cursor cursor;
    if (part && flat) {
        cursor_start_at(&cursor, block.region, block.offset + done);
        packing ? cursor_pack(flat, &cursor, part) : cursor_unpack(&cursor, flat, part);
    }
    return part;
}

/* Where a single block's piece can be used as it lies, or NULL. */
static char *lies_flat(struct block block, int count, size_t done) {
    return count == 1 && !block.region->layout.depth && block.bytes > done ? block.region->start + block.offset + done
                                                                           : NULL;
}

/* In place, a pass overwrites only bytes that it has packed. */
static bool run_pass(const struct job *job, size_t done, size_t piece, struct region *regions, char *room) {
    const struct prepared *p = job->prepared;
    const struct row *row = row_of(&p->call);
    int rank = job->context->rank, size = job->context->size;
    bool keeps_own = p->in_place && row_is_rooted(row) && !row->reduces && row->in_place != IN_PLACE_ALWAYS;
    int inputs = !p->call.input && !p->call.sends   ? 0
                 : row->in_place == IN_PLACE_ALWAYS ? p->has_input
                 : row->input == SHAPE_ONE          ? 1
                                                    : size;
    int outputs = !p->has_output || (keeps_own && row->output == SHAPE_ONE) ? 0 : row->output == SHAPE_ONE ? 1 : size;
    char *input = inputs ? lies_flat(input_block(p, rank, 0), inputs, done) : NULL;
    char *output = outputs ? lies_flat(output_block(p, 0), outputs, done) : NULL, *next = room;
    struct call call = p->call;
    call.bytes = row_is_regular(row) ? part_of(call.bytes, done, piece) : 0;
    call.input = input ? input : inputs ? next : NULL;
    for (int k = 0; k < inputs; k++) {
        regions[k] = region_of(input ? input : next,
                               copy_piece(input_block(p, rank, k), done, piece, input ? NULL : next, true));
        next += input ? 0 : regions[k].bytes;
        call.bytes += call.sends ? regions[k].bytes : 0;
    }
    /* A library's alltoall must be in place on all ranks or on none, and the others may not pack. */
    next = p->in_place && call.collective == ALLTOALL ? room : room + round_up((size_t)(next - room), LINE);
    call.output = output ? output : outputs ? next : NULL;
    for (int k = 0; k < outputs; k++) {
        regions[size + k] = region_of(output ? output : next, copy_piece(output_block(p, k), done, piece, NULL, false));
        next += output ? 0 : regions[size + k].bytes;
        call.bytes += call.receives ? regions[size + k].bytes : 0;
    }
    call.sends = call.sends ? regions : NULL;
    call.receives = call.receives ? regions + size : NULL;
    if (row->in_place == IN_PLACE_ALWAYS)
        call.input = call.output = inputs ? (char *)call.input : call.output;
    if (!run_call(job, &call))
        return false;
    for (int k = 0; !output && k < outputs; k++)
        if (!keeps_own || k != rank)
            copy_piece(output_block(p, k), done, piece, regions[size + k].start, false);
    return true;
}

/* The larger side of the rank that has most. It is equal on all ranks. */
static size_t largest_side(const struct call *call, int size) {
    const struct row *row = row_of(call);
    return call->bytes * (row->input == SHAPE_BLOCKS || row->output == SHAPE_BLOCKS ? (size_t)size : 1);
}

static bool run_passes(const struct job *job, bool whole) {
    const struct call *call = &job->prepared->call;
    const struct region *counted = call->sends ? call->sends : call->receives;
    size_t size = (size_t)job->context->size, longest = counted ? 0 : call->bytes, all = largest_side(call, (int)size);
    size_t blocks = row_of(call)->input == SHAPE_ONE && row_of(call)->output == SHAPE_ONE ? 1 : size;
    for (size_t k = 0; counted && k < size; k++)
        longest = most(longest, counted[k].bytes);
    size_t piece = whole ? longest + 1 : most(LEAST_PIECE, PASS_BYTES / blocks / LINE * LINE);
    struct region *regions =
        context_scratch(job->context, SCRATCH_PACKED,
                        round_up(2 * size * sizeof *regions, LINE) + 2 * least(all, blocks * piece) + LINE);
    size_t done = 0;
    do {
        if (!regions ||
            !run_pass(job, done, piece, regions, (char *)regions + round_up(2 * size * sizeof *regions, LINE)))
            return false;
    } while ((done += piece) < longest);
    return true;
}

static bool set_aside(struct context *context, struct prepared *p) {
    bool has_parts = shape_has_parts(row_of(&p->call)->input);
    struct region *first = has_parts ? p->regions : &p->input, *end = first + (has_parts ? context->size : 1);
    size_t bytes = 0;
    for (struct region *region = first; region < end; region++)
        bytes += region->bytes;
    char *next = context_scratch(context, SCRATCH_ASIDE, bytes);
    for (struct region *region = first; next && region < end; next += region++->bytes) {
        region_pack(next, region);
        region_set(region, next, region->bytes);
    }
    return next;
}

__attribute__((noinline)) static bool run_with_care(const struct job *job) {
    struct context *context = job->context;
    struct prepared *p = job->prepared;
    if (p->sets_aside && !set_aside(context, p))
        return false;
    if (p->own_first && p->input.bytes) {
        struct block own = output_block(p, context->rank);
        struct cursor to, from;
        cursor_start_at(&to, own.region, own.offset);
        cursor_start(&from, &p->input);
        cursor_copy(&to, &from, p->input.bytes, false);
    }
    p->in_place |= p->own_first;
    arguments_point(p, context->rank, context->size);
    bool is_long = !job->detached && largest_side(&p->call, context->size) > ONE_PASS_BYTES, packs = p->packs;
    if (is_long && context->size > 1 &&
        !(dispatch_open(context, &p->call, job->choice) && compare_flags(context, &packs)))
        return false;
    return packs ? run_passes(job, !is_long) : run_call(job, &p->call);
}

HOT bool packing_run(struct context *context, struct prepared *prepared, const struct choice *choice, bool detached) {
    struct job job = {context, prepared, choice, detached};
    if (prepared->packs || prepared->sets_aside || prepared->own_first ||
        prepared->call.bytes * (size_t)context->size > ONE_PASS_BYTES)
        return run_with_care(&job);
    return run_call(&job, &prepared->call);
}
