/* Random calls with ranks as threads, for TSan and for arm64: `threads CALLS`. Every collective runs blocking and as
 * a request, with requests in flight on two communicators. A stand-in for XPMEM maps every address to itself, so that
 * one-copy algorithms touch the very bytes that their owner does. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "base/reduce.h"
#include "engine/dispatch.h"
#include "engine/request.h"
#include "ranks.h"
#include "transport/step.h"

enum { MOST_COUNT = 40000, ROOM = MOST_COUNT * MOST_RANKS, POISON = 0xEE, COMMUNICATORS = 2 };

static int calls;

/* A rank's part in one communicator, and in its current call. */
struct part {
    struct context *context;
    struct queue queue;
    struct request *requests, *posted;
    struct call call;
    struct choice choice;
    uint32_t *input, *output, *wanted, salt;
    size_t count, length; /* in elements: of a block, and of the output */
    struct region sends[MOST_RANKS], receives[MOST_RANKS];
    int steps[8 * MOST_RANKS + 8], runs[8 * MOST_RANKS + 8];
};

static uint32_t value(uint32_t salt, int rank, size_t index) {
    return salt + 7919 * (uint32_t)rank + 2654435761u * (uint32_t)index;
}

static bool is_uneven(int shape) { return shape > SHAPE_BLOCKS; }

static size_t pair_count(const struct part *part, int from, int to) {
    const struct row *row = row_of(&part->call);
    uint32_t share =
        value(part->salt, is_uneven(row->output) ? from : 0, is_uneven(row->input) ? (size_t)to : 0) >> 7 & 3;
    return row->input == SHAPE_NONE ? 0 : row_is_regular(row) ? part->count : part->count * share / 3;
}

static size_t start_of(const struct part *part, int from, int to) {
    size_t start = 0;
    for (int k = 0; k < to && row_of(&part->call)->input != SHAPE_ONE; k++)
        start += pair_count(part, from, k);
    return start;
}

/* Fills the input and `wanted`, and the rest of the call. */
static void expect(struct part *part, bool in_place) {
    struct call *call = &part->call;
    const struct row *row = row_of(call);
    int me = part->context->rank, size = part->context->size;
    bool has_input = row->flow != FLOW_FROM_ROOT || me == call->root, has_output = call_source_count(call, me, size);
    in_place = row->in_place == IN_PLACE_ALWAYS ||
               (in_place && has_output && row->in_place == IN_PLACE_START && row->size != SIZE_NONE);
    uint32_t *input = in_place ? part->output : part->input;
    size_t sent = 0, filled = 0;
    memset(part->wanted, 0, 4 * part->count);
    for (int k = 0; k < size; k++) {
        size_t count = call_flows(call, k, me) ? pair_count(part, k, me) : 0, start = start_of(part, k, me);
        for (size_t i = 0; i < count; i++)
            part->wanted[filled + i] = value(part->salt, k, start + i) + (row->reduces ? part->wanted[i] : 0);
        part->sends[k] = region_of(input + start_of(part, me, k), 4 * pair_count(part, me, k));
        part->receives[k] = region_of(part->output + filled, 4 * count);
        filled += row->output == SHAPE_ONE ? 0 : count;
        sent = start_of(part, me, k) + pair_count(part, me, k);
    }
    for (size_t i = 0; i < sent; i++)
        input[i] = value(part->salt, me, i);
    part->length = !has_output ? 0 : row->output == SHAPE_ONE ? pair_count(part, call->root, me) : filled;
    call->input = has_input || in_place ? (char *)input : NULL;
    call->output = has_output ? (char *)part->output : NULL;
    call->sends = has_input && is_uneven(row->input) ? part->sends : NULL;
    call->receives = has_output && is_uneven(row->output) ? part->receives : NULL;
    call->own_bytes = 4 * (row->input == SHAPE_ONE ? sent : part->length);
    call->bytes = 4 * (row->size == SIZE_NONE ? 0 : row_is_regular(row) ? part->count : call->sends ? sent : filled);
}

/* An alltoall over the channels in one round, in the form of acollpy/schedule/lowering.py. */
static struct program linear(struct part *part) {
    int me = part->context->rank, size = part->context->size, steps = 0;
    for (int k = 0; k < size; k++) {
        memcpy(part->runs + 8 * k, (int[]){IN_INPUT, k, 1, 1, IN_OUTPUT, k, 1, 1}, 32);
        memcpy(part->steps + 4 * steps++, (int[]){k == me ? VERB_COPY : VERB_SEND, k, 2 * k, 1 + (k == me)}, 16);
        if (k != me)
            memcpy(part->steps + 4 * steps++, (int[]){VERB_RECEIVE, k, 2 * k + 1, 1}, 16);
    }
    memcpy(part->steps + 4 * steps++, (int[]){VERB_WAIT, 0, 0, 0}, 16);
    struct program program = {part->steps, part->runs, steps, 2 * size, 1, 0, 0};
    CHECK(program_valid(&program, ALLTOALL, me, size), "the schedule");
    return program;
}

static void draw_call(struct part *part, uint64_t *common, int number) {
    static const size_t limits[] = {9, 9, 9, 600, 600, 600, 5000, MOST_COUNT};
    static const int ahead[] = {BCAST, GATHER, SCATTERV, SCAN};
    uint32_t salt = part->salt = draw(common);
    bool runs_ahead = number % 48 < 12; /* runs of these let a rank get ahead */
    int collective = runs_ahead ? ahead[number / 48 % 4] : (int)(draw(common) % COLLECTIVES);
    part->count = draw(common) % limits[salt % 8];
    part->call =
        (struct call){collective, TYPE_UINT32,
                      .root = row_is_rooted(&collective_rows[collective]) ? number / 48 % part->context->size : 0};
    part->choice = (struct choice){.method = runs_ahead || salt & 8 ? METHOD_SHM : METHOD_DIRECT};
    if (collective == ALLTOALL && salt & 16)
        part->choice = (struct choice){.method = METHOD_SCHEDULE, .program = linear(part)};
    else if (collective != BARRIER && (salt & 0x1c0) == 0)
        part->choice.method = METHOD_LINEAR;
    expect(part, salt & 32);
}

static void check_call(struct part *part, int number) {
    size_t used = 4 * part->count * (size_t)part->context->size;
    CHECK(!part->context->status.failure.fault, "call %d has fault %d", number, part->context->status.failure.fault);
    memset(part->input, POISON, used);
    CHECK(memcmp(part->output, part->wanted, 4 * part->length) == 0, "call %d, collective %d", number,
          part->call.collective);
    memset(part->output, POISON, used);
    if (part->salt % 16 == 0 && !part->posted)
        CHECK(step_barrier(part->context) && step_commit(part->context), "the commit after call %d", number);
}

/* One call on each communicator. Requests are posted and awaited in any order, and some are left to the thread. */
static void one_turn(struct part *parts, uint64_t *common, uint64_t *own, int number) {
    bool nonblocking = draw(common) % 3 == 0;
    for (int k = 0; k < COMMUNICATORS; k++)
        draw_call(&parts[k], common, number);
    for (unsigned k = 0, first = nonblocking ? draw(own) : 0; k < COMMUNICATORS; k++) {
        struct part *part = &parts[(first + k) % COMMUNICATORS];
        if (draw(own) % 8 == 0)
            sched_yield();
        if (!(part->posted = nonblocking ? &part->requests[number] : NULL)) {
            dispatch(part->context, &part->call, &part->choice);
            continue;
        }
        *part->posted =
            (struct request){REQUEST_CALL, part->context, &part->call, &part->choice, .slow = draw(own) & 1};
        request_post(&part->queue, part->posted);
    }
    for (unsigned k = 0, first = nonblocking ? draw(own) : 0; k < COMMUNICATORS; k++) {
        struct part *part = &parts[(first + k) % COMMUNICATORS];
        for (bool drives = draw(own) & 1; part->posted && !part->posted->done; sched_yield())
            if (drives)
                queue_drive(&part->queue, false);
        check_call(part, number);
    }
}

static void *run_rank(void *argument) {
    struct part *parts = argument;
    struct context *context = parts->context;
    uint64_t common = (uint64_t)context->size, own = (uint64_t)context->rank;
    for (int number = 0; number < calls; number++)
        one_turn(parts, &common, &own, number);
    context_close(parts[1].context); /* while slower ranks may still be reading its area */

    struct call odd = {.collective = BARRIER, .root = context->rank == 0};
    CHECK(!dispatch(context, &odd, &(struct choice){.method = METHOD_SHM}) &&
              context->status.failure.fault == FAULT_MISMATCH,
          "a mismatch on rank %d", context->rank);
    return NULL;
}

static int64_t make(void *start, size_t size, int type, void *permit) {
    return (void)start, (void)size, (void)type, (void)permit, 1;
}
static int64_t get(int64_t id, int flags, int type, void *permit) { return (void)flags, (void)type, (void)permit, id; }
static int release(int64_t id) { return (void)id, 0; }
static void *attach(struct xpmem_addr where, size_t size, void *hint) {
    return (void)size, (void)hint, (void *)where.offset;
}
static int detach(void *address) { return (void)address, 0; }

static void form_groups(struct context *context) {
    static const int leaders[MOST_RANKS] = {0, 1, 0, 1, 1, 5};
    context->group_count = 3;
    for (int k = 0; k < MOST_RANKS; k++)
        context->members[k].leader = leaders[k];
}

/* With one set of `bulks`, a communicator has to do without. */
static void run_job(int size, unsigned mechanisms, size_t bulks, bool two_levels) {
    static struct part parts[MOST_RANKS][COMMUNICATORS];
    struct context *contexts[COMMUNICATORS][MOST_RANKS];
    struct node *nodes[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    nodes_create(nodes, size, bulks, mechanisms);
    for (int c = 0; c < COMMUNICATORS; c++) {
        contexts_create(contexts[c], nodes, size);
        for (int k = 0; k < size; k++) {
            uint32_t *memory = malloc(3 * 4 * ROOM);
            parts[k][c] = (struct part){
                contexts[c][k],  {.context = contexts[c][k]}, calloc((size_t)calls, sizeof(struct request)),
                .input = memory, .output = memory + ROOM,     .wanted = memory + 2 * ROOM};
            if (two_levels)
                form_groups(contexts[c][k]);
        }
    }
    for (int k = 0; k < size; k++)
        pthread_create(&threads[k], NULL, run_rank, parts[k]);
    for (int k = 0; k < size; k++)
        pthread_join(threads[k], NULL);
    requests_take_done();
    for (int c = 0; c < COMMUNICATORS; c++) {
        contexts_destroy(contexts[c], size);
        for (int k = 0; k < size; k++) {
            free(parts[k][c].input);
            free(parts[k][c].requests);
        }
    }
    nodes_destroy(nodes, size);
    printf("%d calls on %d threads: right\n", COMMUNICATORS * calls, size);
}

static bool always(void) { return true; }

int main(int argc, char **argv) {
    calls = argc > 1 ? atoi(argv[1]) / COMMUNICATORS : 500;
    node_first_step = -(uint64_t)100;
    request_hooks.allows_threads = always;
    reduce_start();
    xpmem_start(&(struct xpmem_library){make, release, get, release, attach, detach});
    run_job(2, 1 << BY_XPMEM, 2, false);
    run_job(3, 1 << BY_XPMEM, 1, false);
    run_job(4, 0, 2, false);
    run_job(MOST_RANKS, 1 << BY_XPMEM, 2, true);
}
