/* Random calls with ranks as threads, for TSan and for arm64: `threads CALLS`. A stand-in for XPMEM maps every
 * address to itself, so that one-copy algorithms touch the very bytes that their owner does. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "engine/dispatch.h"
#include "ranks.h"
#include "base/reduce.h"
#include "transport/step.h"

enum { MOST_RANKS = 6, MOST_COUNT = 40000, POISON = 0xEE };

static int calls;

struct rank {
    struct context *context;
    uint64_t common, own; /* random states */
    uint32_t *input, *output, *wanted;
    struct region sends[MOST_RANKS], receives[MOST_RANKS];
    int steps[8 * MOST_RANKS + 8], runs[8 * MOST_RANKS + 8];
};

static uint32_t value(uint32_t salt, int rank, size_t index) {
    return salt + 7919 * (uint32_t)rank + 2654435761u * (uint32_t)index;
}

static size_t pair_count(uint32_t salt, int from, int to, size_t count) {
    return count * (value(salt, from, (size_t)to) >> 7 & 3) / 3;
}

/* Fills `wanted`, and the regions of a v form. Returns the elements of the output. */
static size_t expect(struct rank *rank, struct call *call, uint32_t salt, size_t count) {
    int me = rank->context->rank, size = rank->context->size, collective = call->collective;
    bool cut = collective == ALLTOALL || collective == REDUCE_SCATTER_BLOCK, pairwise = is_pairwise(collective);
    bool concatenates = collective <= ALLGATHERV;
    size_t filled = 0;
    memset(rank->wanted, 0, 4 * count);
    for (int k = 0; k < size; k++) {
        size_t part = pairwise || collective == ALLGATHERV ? pair_count(salt, k, pairwise ? me : 0, count) : count;
        size_t start = cut || pairwise ? (size_t)me * count : 0;
        for (size_t i = 0; i < part && (collective != BCAST || k == call->root); i++)
            rank->wanted[filled + i] = value(salt, k, start + i) + (concatenates ? 0 : rank->wanted[i]);
        region_set(&rank->sends[k], rank->input + (size_t)k * count, 4 * pair_count(salt, me, k, count));
        region_set(&rank->receives[k], rank->output + filled, 4 * part);
        filled += concatenates ? part : 0;
    }
    call->sends = pairwise ? rank->sends : NULL;
    call->receives = pairwise || collective == ALLGATHERV ? rank->receives : NULL;
    call->bytes = pairwise || collective == BARRIER ? 0 : 4 * (collective == ALLGATHERV ? filled : count);
    return concatenates ? filled : collective == BARRIER || !call->output ? 0 : count;
}

/* An alltoall over the channels in one round, in the form of acollpy/schedule/lowering.py. */
static struct program linear(struct rank *rank) {
    enum { SEND, RECEIVE, WAIT, COPY };
    int me = rank->context->rank, size = rank->context->size, steps = 0;
    for (int k = 0; k < size; k++) {
        memcpy(rank->runs + 8 * k, (int[]){0, k, 1, 1, 1, k, 1, 1}, 32);
        memcpy(rank->steps + 4 * steps++, (int[]){k == me ? COPY : SEND, k, 2 * k, 1 + (k == me)}, 16);
        if (k != me)
            memcpy(rank->steps + 4 * steps++, (int[]){RECEIVE, k, 2 * k + 1, 1}, 16);
    }
    memcpy(rank->steps + 4 * steps++, (int[]){WAIT, 0, 0, 0}, 16);
    struct program program = {rank->steps, rank->runs, steps, 2 * size, 1, 0, 0};
    CHECK(program_valid(&program, ALLTOALL, me, size), "the schedule");
    return program;
}

static void one_call(struct rank *rank, int number) {
    static const size_t limits[] = {9, 9, 9, 600, 600, 600, 5000, MOST_COUNT};
    struct context *context = rank->context;
    uint32_t salt = draw(&rank->common);
    size_t count = draw(&rank->common) % limits[salt % 8], given = count * (size_t)context->size;
    /* Runs of bcast let its root get ahead. */
    struct call call = {.collective = number % 64 < 12 ? BCAST : (int)(draw(&rank->common) % COLLECTIVES),
                        .element = TYPE_UINT32,
                        .root = number / 64 % context->size,
                        .input = (char *)rank->input};
    struct choice choice = {.method = number % 64 < 12 || salt & 8 ? METHOD_SHM : METHOD_DIRECT};
    if (call.collective == ALLTOALL && salt & 16)
        choice = (struct choice){.method = METHOD_SCHEDULE, .program = linear(rank)};
    if (call.collective != REDUCE || context->rank == call.root)
        call.output = (char *)rank->output;
    size_t length = expect(rank, &call, salt, count);
    bool in_place =
        call.collective == BCAST || (salt & 32 && call.output && !call.receives && call.collective != ALLGATHER);
    uint32_t *input = in_place ? rank->output : rank->input;
    call.input = (char *)input;
    for (size_t i = 0; i < given; i++)
        input[i] = value(salt, context->rank, i);
    if (draw(&rank->own) % 8 == 0)
        sched_yield();

    CHECK(dispatch(context, &call, &choice), "call %d has fault %d", number, context->status.failure.fault);
    memset(rank->input, POISON, 4 * given);
    CHECK(memcmp(rank->output, rank->wanted, 4 * length) == 0, "call %d, collective %d", number, call.collective);
    memset(rank->output, POISON, 4 * given);
    if (salt % 16 == 0)
        CHECK(step_barrier(context) && step_commit(context), "the commit after call %d", number);
}

static void *run_rank(void *argument) {
    struct context *context = argument;
    size_t room = MOST_COUNT * MOST_RANKS;
    uint32_t *memory = malloc(3 * 4 * room);
    struct rank rank = {.context = context,
                        .common = (uint64_t)context->size,
                        .own = (uint64_t)context->rank,
                        .input = memory,
                        .output = memory + room,
                        .wanted = memory + 2 * room};
    for (int number = 0; number < calls; number++)
        one_call(&rank, number);
    free(memory);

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

static void run_job(int size, unsigned mechanisms, bool two_levels) {
    struct context *contexts[MOST_RANKS];
    pthread_t threads[MOST_RANKS];
    ranks_create(contexts, size, -(uint64_t)100);
    for (int k = 0; k < size; k++) {
        contexts[k]->status.mechanisms = mechanisms;
        if (two_levels)
            context_set_groups(contexts[k], (int[]){0, 1, 0, 1, 1, 2});
        pthread_create(&threads[k], NULL, run_rank, contexts[k]);
    }
    for (int k = 0; k < size; k++)
        pthread_join(threads[k], NULL);
    ranks_destroy(contexts, size);
    printf("%d calls on %d threads: right\n", calls, size);
}

int main(int argc, char **argv) {
    calls = argc > 1 ? atoi(argv[1]) : 1000;
    reduce_start();
    xpmem_start(&(struct xpmem_library){make, release, get, release, attach, detach});
    run_job(2, 1 << BY_XPMEM, false);
    run_job(3, 1 << BY_XPMEM, false);
    run_job(4, 0, false);
    run_job(MOST_RANKS, 1 << BY_XPMEM, true);
}
