/* The shape rules. Every collective takes the same steps, and its row says what each of them means. */
#include "engine/arguments.h"

#include "base/copy.h"
#include "base/error.h"
#include "base/hot.h"
#include "base/reduce.h"

/* Each row gets its own copy of these, in which the compiler has decided all that the row decides. */
#define PER_ROW static inline __attribute__((always_inline))

PER_ROW void widen(struct range *range, const struct items *items) {
    const struct datatype *type = items->type;
    if (!items_bytes(items))
        return;
    ptrdiff_t reach = (ptrdiff_t)(items->count - 1) * type->extent;
    uintptr_t start = items->address + (uintptr_t)(type->low + (reach < 0 ? reach : 0));
    range->start = range->end ? least(range->start, start) : start;
    range->end = most(range->end, items->address + (uintptr_t)(type->high + (reach > 0 ? reach : 0)));
}

/* Returns its bytes. */
PER_ROW size_t lay_out(const struct side *side, int shape, int size, struct region *whole, struct region *parts,
                       struct range *touches) {
    size_t bytes = 0;
    for (int k = 0; k < (shape_has_parts(shape) ? size : 1); k++) {
        const struct items *items = shape_has_parts(shape) ? &side->parts[k] : &side->whole;
        items_region(items, shape_has_parts(shape) ? &parts[k] : whole);
        widen(touches, items);
        bytes += items_bytes(items);
    }
    return bytes;
}

/* The size of the block that goes from this rank to itself. */
PER_ROW size_t own_bytes(const struct arguments *a, const struct side *side, int shape, int rank, int size) {
    if (shape_has_parts(shape))
        return items_bytes(&side->parts[rank]);
    if (shape == SHAPE_SLICES)
        return a->slices[rank];
    return shape == SHAPE_BLOCKS ? quotient(items_bytes(&side->whole), (size_t)size) : items_bytes(&side->whole);
}

/* Libraries don't mind if the ranks give different types to nothing. */
PER_ROW void choose_kernel(struct prepared *p, size_t bytes) {
    struct call *call = &p->call;
    if (p->arguments.as_mpi && !bytes && call->op < OP_AVG)
        p->question.element = TYPE_INT32;
    else if (call->op != OP_OTHER && !reduce_supports(p->question.element, call->op))
        p->question.op = call->op = OP_OTHER;
    call->element = p->question.element;
}

PER_ROW void measure(struct prepared *p, const struct row *row, size_t block, size_t sent, size_t received, int size) {
    struct call *call = &p->call;
    switch ((enum size)row->size) {
    case SIZE_NONE:
        p->moved = p->has_input && (shape_has_parts(row->input) || !p->has_output) ? sent : received;
        return;
    case SIZE_BLOCK:
        p->moved = call->bytes = block;
        break;
    case SIZE_MEAN_BLOCK:
        p->moved = quotient(call->bytes = received, (size_t)size);
        break;
    case SIZE_INPUT:
        p->moved = p->has_input ? sent : received;
        call->bytes = row->input == SHAPE_BLOCKS ? block : p->moved;
        break;
    }
    p->question.nbytes = p->moved;
}

PER_ROW void point(struct prepared *p, const struct row *row, int rank, int size) {
    struct call *call = &p->call;
    bool gathers_in_place = p->in_place && row->in_place == IN_PLACE_OWN_BLOCK;
    bool sends = p->has_input && !gathers_in_place,
         receives = p->has_output && !(p->in_place && row->in_place == IN_PLACE_STAYS);
    call->sends = sends && (shape_has_parts(row->input) || row->input == SHAPE_SLICES) ? p->regions : NULL;
    call->receives = receives && shape_has_parts(row->output) ? p->regions + size : NULL;
    if (row->size == SIZE_NONE) {
        call->own = row->input == SHAPE_ONE && sends       ? &p->input
                    : row->output == SHAPE_ONE && receives ? &p->output
                                                           : NULL;
        return;
    }
    call->input = sends ? p->input.start : NULL;
    call->output = receives && !call->receives ? p->output.start : NULL;
    p->packs = (sends && p->input.layout.depth) || (receives && !call->receives && p->output.layout.depth) ||
               (receives && row->output == SHAPE_BLOCKS && p->pitch != call->bytes);
    for (int k = 0; call->receives && k < size; k++)
        p->packs |= call->receives[k].layout.depth != 0;
    if (row->in_place == IN_PLACE_ALWAYS)
        call->input = call->output = sends ? p->input.start : p->output.start;
    if (gathers_in_place && row->flow == FLOW_ALL)
        call->input = call->receives ? call->receives[rank].start : call->output + (size_t)rank * call->bytes;
    uintptr_t next = (uintptr_t)call->input;
    for (int k = 0; row->input == SHAPE_SLICES && k < size; next += p->regions[k++].bytes)
        region_set(&p->regions[k], (char *)next, p->arguments.slices[k]);
}

void arguments_point(struct prepared *prepared, int rank, int size) {
    point(prepared, row_of(&prepared->call), rank, size);
}

static bool is_own_block(const struct region *one, const struct region *whole, const struct region *parts, size_t pitch,
                         int rank) {
    const struct region *other = parts ? &parts[rank] : whole;
    return !one->layout.depth && !other->layout.depth &&
           one->start == other->start + (parts ? 0 : (size_t)rank * pitch);
}

/* Recognises a call in place that was spelled with two buffers. */
static bool is_in_place(const struct prepared *p, int rank, size_t block) {
    const struct row *row = row_of(&p->call);
    if (row->in_place == IN_PLACE_OWN_BLOCK)
        return is_own_block(&p->input, &p->output, p->call.receives, p->pitch, rank);
    if (row->in_place == IN_PLACE_STAYS)
        return is_own_block(&p->output, &p->input, p->call.sends, block, rank);
    return row->input == row->output && row->size != SIZE_NONE && p->pitch == block &&
           is_own_block(&p->input, &p->output, NULL, 0, 0);
}

/* The two sides' spans overlap. Strided blocks may interleave all the same, which isn't worth finding out. */
static bool separate(struct prepared *p, int rank, int size, size_t block) {
    const struct row *row = row_of(&p->call);
    if ((p->in_place = is_in_place(p, rank, block)))
        return p->own_first = false, true;
    const struct region *sends = shape_has_parts(row->input) ? p->regions : &p->input,
                        *receives = shape_has_parts(row->output) ? p->regions + size : &p->output;
    for (const struct region *a = sends; a < sends + (sends == &p->input ? 1 : size); a++) {
        for (const struct region *b = receives; b < receives + (receives == &p->output ? 1 : size); b++) {
            bool strided = a->layout.depth || b->layout.depth;
            if ((p->sets_aside = strided || overlap(a->start, a->bytes, b->start, b->bytes)))
                return strided || p->arguments.as_mpi ||
                       error_set(ERROR_VALUE,
                                 "sbuf and rbuf overlap in part; pass separate buffers, or MPI.IN_PLACE as sbuf");
        }
    }
    return true;
}

static enum fitness refuse_room(struct prepared *p, size_t sent, size_t room, int size) {
    const struct row *row = row_of(&p->call);
    size_t blocks = row->output == SHAPE_BLOCKS ? (size_t)size : 1;
    p->call.bytes = sent;
    error_set(ERROR_VALUE, "rbuf is too %s: it has %zu bytes%s, and sbuf calls for %zu",
              room < sent ? "small" : "large", room * blocks,
              shape_has_parts(row->output) ? " for this rank's own block" : "", sent * blocks);
    return row->reduces ? UNFIT : TOO_LONG;
}

static enum fitness prepare_for_neighbors(const struct row *row, struct prepared *p) {
    const struct arguments *a = &p->arguments;
    const int *degrees = a->neighbors->degrees;
    struct region *next = p->regions = malloc((size_t)(degrees[0] + degrees[1] + 1) * sizeof *next);
    if (!next)
        return error_set(ERROR_MEMORY, "out of memory");
    p->call.neighbors = a->neighbors;
    p->call.sends = next;
    p->call.receives = next + degrees[0];
    for (int which = 0; which < 2; which++) {
        const struct side *side = which ? &a->receive : &a->send;
        bool cut = (which ? row->output : row->input) == SHAPE_BLOCKS;
        if (cut && degrees[which] && side->whole.count % (size_t)degrees[which])
            return error_set(ERROR_VALUE, "%s must be contiguous, to be cut into a block for each neighbour",
                             which ? "rbuf" : "sbuf");
        for (int k = 0; k < degrees[which]; k++) {
            struct items block = side->parts ? side->parts[k] : side->whole;
            block.count = cut ? quotient(block.count, (size_t)degrees[which]) : block.count;
            block.address += cut ? (uintptr_t)((ptrdiff_t)((size_t)k * block.count) * block.type->extent) : 0;
            items_region(&block, next++);
            widen(&p->touches[which], &block);
            p->moved += which ? 0 : items_bytes(&block);
        }
    }
    return FIT;
}

PER_ROW enum fitness prepare(const struct row *row, struct prepared *p, int rank, int size) {
    const struct arguments *a = &p->arguments;
    struct call *call = &p->call;
    *call = (struct call){a->collective, TYPE_OTHER, a->op, a->root, .takes_less = a->as_mpi && row->size == SIZE_NONE};
    p->question = (struct question){a->collective, TYPE_OTHER, a->op, a->root, 0, a->algorithm, a->algorithm_id};
    p->touches[0] = p->touches[1] = (struct range){0, 0};
    p->regions = NULL;
    p->moved = 0;
    p->packs = p->sets_aside = p->own_first = false;
    if (row->input == SHAPE_NONE)
        return FIT;
    if (row->flow == FLOW_NEIGHBORS)
        return prepare_for_neighbors(row, p);
    if ((row->input >= SHAPE_SLICES || row->output >= SHAPE_SLICES) &&
        !(p->regions = malloc(2 * (size_t)size * sizeof *p->regions)))
        return error_set(ERROR_MEMORY, "out of memory");

    bool shares = a->in_place && (row->in_place == IN_PLACE_START || row->in_place == IN_PLACE_ALWAYS);
    const struct side *send = shares ? &a->receive : &a->send, *receive = &a->receive;
    p->in_place = a->in_place;
    p->has_input = side_exists(send) && (row->flow != FLOW_FROM_ROOT || rank == a->root);
    p->has_output = side_exists(receive) && call_source_count(call, rank, size) &&
                    !(row->in_place == IN_PLACE_ALWAYS && p->has_input);
    const struct side *typed = p->has_input && (row->reduces || !p->has_output) ? send : receive;
    if (row->input != SHAPE_TYPES)
        p->question.element = (typed->parts ? typed->parts : &typed->whole)->type->element;
    size_t sent = p->has_input ? lay_out(send, row->input, size, &p->input, p->regions, &p->touches[0]) : 0;
    size_t received = p->has_output ? lay_out(receive, row->output, size, &p->output,
                                              p->regions ? p->regions + size : NULL, &p->touches[1])
                                    : 0;
    if (row->reduces)
        choose_kernel(p, sent);

    size_t block =
        p->has_input ? own_bytes(a, send, row->input, rank, size) : own_bytes(a, receive, row->output, rank, size);
    p->pitch = p->has_input && p->has_output && !shares ? own_bytes(a, receive, row->output, rank, size) : block;
    /* Libraries let a block be shorter than the room for it, and leave the rest of that room alone. */
    if (block != p->pitch && (block > p->pitch || !a->as_mpi || row->reduces))
        return refuse_room(p, block, p->pitch, size);
    p->own_first = block != p->pitch && row->in_place == IN_PLACE_OWN_BLOCK && row->flow == FLOW_ALL;
    measure(p, row, p->own_first ? p->pitch : block, sent, received, size);
    point(p, row, rank, size);
    if (shares) {
        p->sets_aside = shape_has_parts(row->input);
    } else if (p->touches[0].start < p->touches[1].end && p->touches[1].start < p->touches[0].end &&
               call->op != OP_OTHER) {
        if (!separate(p, rank, size, block))
            return UNFIT;
        arguments_point(p, rank, size);
    }
    return FIT;
}

HOT enum fitness arguments_prepare(struct prepared *prepared, int rank, int size) {
    switch ((enum collective)prepared->arguments.collective) {
#define CASE(number, ...)                                                                                              \
    case number:                                                                                                       \
        return prepare(&collective_rows[number], prepared, rank, size);
        EACH_COLLECTIVE(CASE)
    case COLLECTIVES:
        break;
    }
    __builtin_unreachable();
}

void arguments_for_each_type(const struct arguments *a, int size, void (*action)(const struct datatype *)) {
    for (const struct side *side = &a->send; side <= &a->receive; side++)
        for (int k = 0; side_exists(side) && k < (side->parts ? arguments_blocks(a, side != &a->send, size) : 1); k++)
            action((side->parts ? &side->parts[k] : &side->whole)->type);
}
