#include "engine/other_ops.h"

#include "base/reduce.h"
#include "engine/choice.h"
#include "engine/dispatch.h"
#include "transport/library.h"
#include "transport/step.h"

/* The libraries share out a longer vector among the ranks. An op of the program's gets it whole here, since some count
 * on that. */
enum { WHOLE_BYTES = 32 << 10, PASS_BYTES = 256 << 10 };

/* OP_MAXLOC or OP_MINLOC, if that is the op and the datatype is a pair. */
static int locating_op(const struct arguments *a) {
    return !a->operand->is_pair           ? OP_OTHER
           : a->other_op == mpi.is.maxloc ? OP_MAXLOC
           : a->other_op == mpi.is.minloc ? OP_MINLOC
                                          : OP_OTHER;
}

static bool has_kernel(const struct prepared *p) {
    return locating_op(&p->arguments) != OP_OTHER && p->arguments.operand->located != TYPE_OTHER &&
           row_of(&p->call)->input == SHAPE_ONE;
}

static bool is_programs(mpi_handle op) {
    bool predefined = !op || op == mpi.is.maxloc || op == mpi.is.minloc;
    for (int k = 0; k < OP_AVG; k++)
        predefined |= op == mpi.is.ops[k];
    for (size_t k = 0; k < sizeof mpi.is.no_reductions / sizeof op; k++)
        predefined |= op == mpi.is.no_reductions[k];
    return !predefined;
}

const struct choice *other_ops_choose(const struct context *context, const struct prepared *p) {
    int collective = p->call.collective;
    if (!p->arguments.operand || !p->input.bytes || context->size == 1)
        return NULL;
    if (context->nodes)
        return has_kernel(p) && context->nodes->largest > 1 && (collective == ALLREDUCE || collective == REDUCE)
                   ? choice_standby(STANDBY_NODE_AWARE, collective)
                   : NULL;
    bool applies = is_programs(p->arguments.other_op) || locating_op(&p->arguments) != OP_OTHER;
    return has_kernel(p) || (applies && p->input.bytes <= WHOLE_BYTES) ? choice_standby(STANDBY_SEGMENT, collective)
                                                                       : NULL;
}

/* Items of the call's datatype, in scratch memory. */
struct operand {
    char *address;
    struct region region;
};

static bool make_operands(struct context *context, const struct datatype *type, size_t count, struct operand *two) {
    ptrdiff_t reach = (ptrdiff_t)(count - 1) * type->extent, low = type->low + (reach < 0 ? reach : 0);
    size_t room = (size_t)(type->high - low + (reach > 0 ? reach : 0)) + 2 * LINE;
    char *scratch = context_scratch(context, SCRATCH_ASIDE, 2 * room);
    for (int k = 0; scratch && k < 2; k++) {
        uintptr_t address = ((uintptr_t)scratch + k * room - (uintptr_t)low + LINE - 1) & -(uintptr_t)LINE;
        two[k].address = (char *)address;
        items_region(&(struct items){address, count, type}, &two[k].region);
    }
    return scratch;
}

static void copy_part(const struct region *to, size_t to_at, const struct region *from, size_t from_at, size_t bytes) {
    struct cursor cursors[2];
    if (!bytes)
        return;
    cursor_start_at(&cursors[0], to, to_at);
    cursor_start_at(&cursors[1], from, from_at);
    cursor_copy(&cursors[0], &cursors[1], bytes, false);
}

/* With its gaps a pair has a power of two of bytes, which every algorithm can cut at. */
static bool by_kernel(struct context *context, const struct prepared *p, const struct choice *choice) {
    const struct datatype *type = p->arguments.operand;
    size_t count = quotient(p->input.bytes, type->size), pass = least(count, PASS_BYTES / (size_t)type->extent);
    struct operand two[2];
    if (!make_operands(context, type, pass, two))
        return false;
    for (size_t done = 0, part; done < count; done += part) {
        part = least(count - done, pass);
        copy_part(&two[0].region, 0, &p->input, done * type->size, part * type->size);
        if (!dispatch(context,
                      &(struct call){p->call.collective, type->located, locating_op(&p->arguments), p->call.root,
                                     part * (size_t)type->extent, .input = two[0].address,
                                     .output = p->has_output ? two[1].address : NULL},
                      choice))
            return false;
        copy_part(&p->output, done * type->size, &two[1].region, 0, p->has_output ? part * type->size : 0);
    }
    return true;
}

/* A step, in which this rank gives its total if it `posts`, and takes that of rank `from` unless there is none. */
static bool pass_total(struct context *context, const struct operand *total, bool posts, int from,
                       const struct operand *into) {
    char *room = step_begin(context, total->region.bytes, posts);
    if (!room)
        return false;
    if (posts)
        region_pack(room, &total->region);
    step_post(context);
    if (from < 0 || from >= context->size)
        return true;
    if (!step_await(context, from))
        return false;
    region_unpack(&into->region, step_data(context, from));
    return true;
}

/* Up a binomial tree to rank 0, or by recursive doubling for prefixes. The lower ranks' operand is always the left. */
static bool by_library_kernel(struct context *context, const struct prepared *p, const struct choice *choice) {
    const struct datatype *type = p->arguments.operand;
    const struct call *call = &p->call;
    int me = context->rank, size = context->size, flow = row_of(call)->flow,
        count = (int)quotient(p->input.bytes, type->size);
    bool prefixes = flow == FLOW_UP_TO_SELF || flow == FLOW_BELOW_SELF;
    struct operand two[2], *total = two, *other = two + 1;
    if (!make_operands(context, type, (size_t)count, two) || !dispatch_open(context, call, choice))
        return false;
    region_copy(&total->region, &p->input, false);
    for (int distance = 1; distance < size; distance *= 2) {
        int place = me & (2 * distance - 1), from = prefixes ? me - distance : place ? -1 : me + distance;
        if (!pass_total(context, total, prefixes ? me + distance < size : place == distance, from, other))
            return false;
        if (from < 0 || from >= size)
            continue;
        const struct operand *left = prefixes ? other : total;
        total = prefixes ? total : other;
        other = (struct operand *)left;
        if (!library_succeeded(
                context, mpi.Reduce_local(left->address, total->address, count, type->handle, p->arguments.other_op)))
            return false;
    }
    int source = flow == FLOW_BELOW_SELF ? me - 1 : p->has_output && me ? 0 : -1;
    if (flow != FLOW_UP_TO_SELF && !pass_total(context, total, prefixes || !me, source, total))
        return false;
    struct region own =
        row_of(call)->input == SHAPE_ONE ? region_of(call->input, p->input.bytes) : call_sent(call, me, me);
    copy_part(&p->output, 0, &total->region, (size_t)(own.start - call->input), p->has_output ? own.bytes : 0);
    return true;
}

bool other_ops_run(struct context *context, const struct prepared *prepared, const struct choice *choice) {
    return (has_kernel(prepared) ? by_kernel : by_library_kernel)(context, prepared, choice);
}
