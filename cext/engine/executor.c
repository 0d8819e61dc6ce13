/* A schedule knows equal blocks and nothing else. Long blocks are cut into passes, each of which runs the whole
 * schedule, and that bounds the scratch memory. Where the user's buffers don't suit a pass, it works on copies: of the
 * input in place, of both for a half type (as float32) or a vector that doesn't divide into the slices. */
#include "engine/executor.h"

#include "transport/channel.h"
#include "base/copy.h"
#include "base/reduce.h"
#include "transport/step.h"

struct step {
    int verb, peer, first_run, run_count;
};

struct run {
    int buffer, start, count, stride;
};

enum {
    PASS_BYTES = 4 << 20,
    WIDEST_PASS_BYTES = 32 << 20,
    USUAL_BLOCK = 256 << 10,
    LEAST_BLOCK = 4 << 10,
    PAD_UP_TO = 64 << 10
};

static bool is_vector(int collective) {
    return collective_rows[collective].input == SHAPE_ONE && collective_rows[collective].output == SHAPE_ONE;
}

static size_t block_count(const struct program *program, int collective, int buffer, int size) {
    const struct row *row = &collective_rows[collective];
    if (buffer == IN_SCRATCH)
        return (size_t)program->scratch;
    if (is_vector(collective))
        return (size_t)program->slices;
    return (buffer == IN_INPUT ? row->input : row->output) == SHAPE_BLOCKS ? (size_t)size : 1;
}

static bool step_valid(const struct program *program, const struct step *step, int rank, int size) {
    const struct run *runs = (const struct run *)program->runs;
    if (step->verb == VERB_WAIT)
        return true;
    if (step->first_run < 0 || step->run_count < 1 || step->run_count > program->run_count - step->first_run)
        return false;
    runs += step->first_run;
    for (int k = 0; k < step->run_count; k++) {
        bool written = step->verb == VERB_RECEIVE || (step->verb >= VERB_COPY && k == step->run_count - 1);
        if ((written && runs[k].buffer == IN_INPUT) || (step->verb >= VERB_COPY && runs[k].count != runs[0].count))
            return false;
    }
    if (step->verb == VERB_SEND || step->verb == VERB_RECEIVE)
        return step->peer >= 0 && step->peer < size && step->peer != rank;
    return (step->verb == VERB_COPY && step->run_count == 2) || (step->verb == VERB_REDUCE && step->run_count == 3);
}

bool program_valid(const struct program *program, int collective, int rank, int size) {
    const struct step *steps = (const struct step *)program->steps;
    const struct run *runs = (const struct run *)program->runs;
    if (!row_is_regular(&collective_rows[collective]) || program->slices < 1 || program->scratch < 0 ||
        program->width < 0)
        return false;
    for (const struct run *run = runs; run < runs + program->run_count; run++) {
        if (run->buffer < 0 || run->buffer >= BUFFERS || run->count < 1)
            return false;
        int64_t blocks = (int64_t)block_count(program, collective, run->buffer, size);
        int64_t last = run->start + (int64_t)(run->count - 1) * run->stride;
        if (run->start < 0 || run->start >= blocks || last < 0 || last >= blocks)
            return false;
    }
    for (const struct step *step = steps; step < steps + program->step_count; step++)
        if (!step_valid(program, step, rank, size) || (step->verb == VERB_REDUCE && !is_reduction(collective)))
            return false;
    return true;
}

struct pass {
    char *start[BUFFERS];
    size_t pitch[BUFFERS];
    size_t block;       /* in bytes */
    int element;        /* as the schedule sees it */
    size_t done, count; /* in elements, of each block or of the vector */
};

static void locate(struct region *region, const struct pass *pass, const struct run *run) {
    size_t pitch = pass->pitch[run->buffer];
    region_set(region, pass->start[run->buffer] + (size_t)run->start * pitch, pass->block);
    region_repeat(region, (size_t)run->count, run->stride * (ptrdiff_t)pitch);
}

static void fold(const struct pass *pass, const struct run *runs, const struct region *regions, int op) {
    bool flat = !regions[0].layout.depth && !regions[1].layout.depth && !regions[2].layout.depth;
    size_t count = (flat ? regions->bytes : pass->block) / element_bytes[pass->element];
    for (ptrdiff_t k = 0; k < (flat ? 1 : runs->count); k++) {
        char *at[3];
        for (int j = 0; j < 3; j++)
            at[j] = regions[j].start + k * runs[j].stride * (ptrdiff_t)pass->pitch[runs[j].buffer];
        reduce_pair(at[2], at[0], at[1], count, pass->element, op);
    }
}

static bool run_steps(struct context *context, const struct program *program, const struct pass *pass, int op) {
    const struct step *steps = (const struct step *)program->steps;
    const struct run *runs = (const struct run *)program->runs;
    size_t region_bytes = (size_t)program->run_count * sizeof(struct region);
    char *memory = context_scratch(context, SCRATCH_TRANSFERS,
                                   region_bytes + (size_t)program->step_count * sizeof(struct transfer));
    if (!memory)
        return false;
    struct transfer *transfers = (struct transfer *)(memory + region_bytes);
    int pending = 0;
    for (const struct step *step = steps; step < steps + program->step_count; step++) {
        if (step->verb == VERB_WAIT) {
            if (!channel_exchange(context, transfers, pending))
                return false;
            pending = 0;
            continue;
        }
        struct region *regions = (struct region *)memory + step->first_run;
        size_t bytes = 0;
        for (int k = 0; k < step->run_count; k++) {
            locate(&regions[k], pass, &runs[step->first_run + k]);
            bytes += regions[k].bytes;
        }
        if (step->verb == VERB_COPY)
            region_copy(&regions[1], &regions[0], false);
        else if (step->verb == VERB_REDUCE)
            fold(pass, &runs[step->first_run], regions, op);
        else
            transfers[pending++] = (struct transfer){
                .rank = step->peer, .sending = step->verb == VERB_SEND, .bytes = bytes, .regions = regions};
    }
    return true;
}

/* Between a user's buffer and the pass's copy of it. */
static void stage(const struct call *call, const struct pass *pass, int buffer, size_t blocks, bool inward) {
    size_t size = element_bytes[call->element];
    char *user = (buffer == IN_INPUT ? (char *)call->input : call->output) + pass->done * size,
         *copy = pass->start[buffer];
    if (is_vector(call->collective)) {
        size_t used = pass->count * element_bytes[pass->element];
        if (inward)
            memset(copy + used, 0, blocks * pass->block - used);
        blocks = 1;
    }
    for (size_t k = 0; k < blocks; k++, user += call->bytes, copy += pass->block) {
        if (pass->element == call->element)
            copy_bytes(inward ? copy : user, inward ? user : copy, pass->count * size, false);
        else if (inward)
            reduce_widen(copy, user, pass->count, call->element);
        else
            reduce_narrow(user, copy, pass->count, call->element);
    }
}

static bool run_pass(struct context *context, const struct call *call, const struct program *program,
                     struct pass *pass) {
    size_t blocks[BUFFERS], size = element_bytes[call->element], needed = 0;
    const struct row *row = row_of(call);
    bool vector = is_vector(call->collective), one_buffer = row->in_place == IN_PLACE_ALWAYS;
    bool source = one_buffer && context->rank == call->root;
    bool unsuited = pass->element != call->element || (vector && pass->count % (size_t)program->slices);
    bool in_place =
        call->output &&
        call->input == call->output + (row->in_place == IN_PLACE_OWN_BLOCK ? (size_t)context->rank * call->bytes : 0);
    bool own[BUFFERS] = {!one_buffer && (unsuited || in_place || !call->input), unsuited || !call->output, true};
    for (int k = 0; k < BUFFERS; k++) {
        blocks[k] = block_count(program, call->collective, k, context->size);
        needed += own[k] ? round_up(blocks[k] * pass->block, 64) : 0;
    }
    char *memory = context_scratch(context, SCRATCH_DATA, needed);
    if (!memory)
        return false;
    for (int k = 0; k < BUFFERS; k++) {
        pass->start[k] = own[k] ? memory : (k == IN_INPUT ? (char *)call->input : call->output) + pass->done * size;
        pass->pitch[k] = own[k] || vector ? pass->block : call->bytes;
        memory += own[k] ? round_up(blocks[k] * pass->block, 64) : 0;
    }
    if ((own[IN_INPUT] && call->input) || (source && own[IN_OUTPUT]))
        stage(call, pass, source ? IN_OUTPUT : IN_INPUT, blocks[IN_INPUT], true);
    if (!run_steps(context, program, pass, call->op))
        return false;
    if (call->op == OP_AVG && call->output)
        reduce_divide(pass->start[IN_OUTPUT], pass->count, pass->element,
                      call_source_count(call, context->rank, context->size));
    if (own[IN_OUTPUT] && call->output && !source)
        stage(call, pass, IN_OUTPUT, blocks[IN_OUTPUT], false);
    return true;
}

/* All ranks must cut alike, so this depends on nothing of one rank's. */
static size_t longest_block(const struct program *program, int collective, int size) {
    size_t width = (size_t)program->width + 1, own = block_count(program, collective, IN_INPUT, size);
    return most(LEAST_BLOCK, least(WIDEST_PASS_BYTES / width, most(USUAL_BLOCK, PASS_BYTES / (width + own))));
}

bool executor_run(struct context *context, const struct call *call, const struct program *program) {
    struct pass pass = {.element = element_is_half(call->element) ? TYPE_FLOAT32 : call->element};
    size_t size = element_bytes[pass.element], total = call->bytes / element_bytes[call->element];
    size_t slices = is_vector(call->collective) ? (size_t)program->slices : 1;
    size_t longest = longest_block(program, call->collective, context->size) / size * slices;
    struct call whole = *call;
    if (!call->input && call->output && row_of(call)->in_place == IN_PLACE_OWN_BLOCK) /* a schedule still reads it */
        whole.input = call->output + (size_t)context->rank * call->bytes;
    if (context->areas && !step_signal(context))
        return false;
    for (; pass.done < total; pass.done += pass.count) {
        pass.count = least(total - pass.done, longest);
        if (pass.count * size > PAD_UP_TO && pass.count > slices) /* a second, tiny pass costs less than two copies */
            pass.count -= pass.count % slices;
        pass.block = divide_up(pass.count, slices) * size;
        if (!run_pass(context, &whole, program, &pass))
            return false;
    }
    /* Every output depends on every rank. */
    if (row_of(call)->flow == FLOW_ALL)
        step_complete(context);
    return true;
}
