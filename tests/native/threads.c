/* Random calls with ranks as threads, for TSan and for arm64: `threads CALLS`. Every collective runs blocking and as
 * a request, with requests in flight on two communicators. A stand-in for XPMEM maps every address to itself, so that
 * one-copy algorithms touch the very bytes that their owner does. */
#include <sched.h>

#include "engine/choice.h"
#include "engine/collective.h"
#include "example.h"
#include "node/arena.h"
#include "ranks.h"
#include "transport/step.h"

enum { COMMUNICATORS = 2, METHODS = METHOD_SCHEDULE + 1 };

static const char *const methods[METHODS] = {
    [METHOD_SHM] = "shm", [METHOD_DIRECT] = "direct", [METHOD_LINEAR] = "linear", [METHOD_SCHEDULE] = "schedule"};
static const struct datatype uint32 = {.size = 4, .extent = 4, .high = 4, .element = TYPE_UINT32, .dense = true};

static int calls;

/* A rank's part in one communicator, and in its current call. */
static struct part {
    struct communicator *communicator;
    struct example example;
    struct posted posted;
    struct items sends[MOST_RANKS], receives[MOST_RANKS];
    size_t slices[MOST_RANKS];
} parts[MOST_RANKS][COMMUNICATORS];

/* An alltoall over the channels in one round, in the form of acollpy/schedule/lowering.py. */
static struct program linear(int me, int size) {
    static int all_steps[MOST_RANKS][8 * MOST_RANKS], all_runs[MOST_RANKS][8 * MOST_RANKS];
    int *steps = all_steps[me], *runs = all_runs[me], count = 0;
    for (int k = 0; k < size; k++) {
        memcpy(runs + 8 * k, (int[]){IN_INPUT, k, 1, 1, IN_OUTPUT, k, 1, 1}, 32);
        memcpy(steps + 4 * count++, (int[]){k == me ? VERB_COPY : VERB_SEND, k, 2 * k, 1 + (k == me)}, 16);
        if (k != me)
            memcpy(steps + 4 * count++, (int[]){VERB_RECEIVE, k, 2 * k + 1, 1}, 16);
    }
    memcpy(steps + 4 * count++, (int[]){VERB_WAIT, 0, 0, 0}, 16);
    struct program program = {steps, runs, count, 2 * size, 1, 0, 0};
    CHECK(program_valid(&program, ALLTOALL, me, size), "the schedule");
    return program;
}

static struct choice choices[MOST_RANKS][METHODS];

/* In Python's place. An algorithm's id is its method. */
static enum verdict choose(struct communicator *communicator, const struct question *question, const char *name,
                           struct answer *answer) {
    answer->choice = &choices[communicator->context.rank][question->algorithm_id];
    return (void)name, VERDICT_GIVEN;
}

static struct side side(const struct example *e, int shape, uint32_t *start, int count, const int *counts,
                        const int *starts, struct items *room) {
    for (int k = 0; k < e->size; k++)
        room[k] = (struct items){(uintptr_t)(start + starts[k]), (size_t)counts[k], &uint32};
    return (struct side){{(uintptr_t)start, (size_t)count, &uint32}, shape_has_parts(shape) ? room : NULL};
}

static void prepare(struct part *part, int method) {
    struct example *e = &part->example;
    const struct row *row = &collective_rows[e->collective];
    struct arguments a = {e->collective, OP_SUM, e->root, e->in_place, .slices = part->slices};
    int room = e->in_place && row->in_place != IN_PLACE_OWN_BLOCK ? e->sent : e->received;
    if (e->has_input && !e->in_place)
        a.send = side(e, row->input, e->input, e->sent, e->send_counts, e->send_starts, part->sends);
    if (e->has_output)
        a.receive = side(e, row->output, e->output, room, e->receive_counts, e->receive_starts, part->receives);
    for (int k = 0; k < e->size; k++)
        part->slices[k] = 4 * (size_t)e->send_counts[k];
    a.algorithm = methods[a.algorithm_id = (uint64_t)method];
    part->posted = (struct posted){.prepared.arguments = a};
    CHECK(arguments_prepare(&part->posted.prepared, e->rank, e->size) == FIT, "%s", error_latest()->text);
}

static void draw_call(struct part *part, uint64_t *common, int number) {
    static const unsigned limits[] = {9, 9, 9, 600, 600, 600, 5000, MOST_COUNT};
    static const int ahead[] = {BCAST, GATHER, SCATTERV, SCAN};
    struct example *e = &part->example;
    uint32_t salt = e->salt = draw(common);
    bool runs_ahead = number % 48 < 12; /* runs of these let a rank get ahead */
    e->collective = runs_ahead ? ahead[number / 48 % 4] : (int)(draw(common) % NEIGHBOR_ALLGATHER);
    e->count = (int)(draw(common) % limits[salt % 8]);
    e->root = row_is_rooted(&collective_rows[e->collective]) ? number / 48 % e->size : 0;
    example_fill(e, salt & 32);
    prepare(part, e->collective == ALLTOALL && salt & 16        ? METHOD_SCHEDULE
                  : e->collective != BARRIER && !(salt & 0x1c0) ? METHOD_LINEAR
                  : runs_ahead || salt & 8                      ? METHOD_SHM
                                                                : METHOD_DIRECT);
}

static enum outcome run(struct part *part) { return collective_run(part->communicator, &part->posted.prepared, FIT); }

static void end_call(struct part *part) {
    CHECK(!part->posted.error, "%s", part->posted.error->text);
    arguments_close(&part->posted.prepared);
    collective_forget(&part->posted);
}

/* One call on each communicator. Requests are posted and awaited in any order, and some are left to the thread. */
static void one_turn(struct part *mine, uint64_t *common, uint64_t *own, int number) {
    bool nonblocking = draw(common) % 3 == 0;
    for (int k = 0; k < COMMUNICATORS; k++)
        draw_call(&mine[k], common, number);
    for (unsigned k = 0, first = nonblocking ? draw(own) : 0; k < COMMUNICATORS; k++) {
        struct part *part = &mine[(first + k) % COMMUNICATORS];
        if (draw(own) % 8 == 0)
            sched_yield();
        CHECK((nonblocking ? collective_post(part->communicator, &part->posted, NULL) : run(part)) == OUTCOME_DONE,
              "%s", error_latest()->text);
    }
    for (unsigned k = 0, first = nonblocking ? draw(own) : 0; k < COMMUNICATORS; k++) {
        struct part *part = &mine[(first + k) % COMMUNICATORS];
        struct context *context = communicator_context(part->communicator);
        for (bool drives = draw(own) & 1; nonblocking && !part->posted.done; sched_yield())
            if (drives)
                requests_drive();
        end_call(part);
        example_check(&part->example);
        if (part->example.salt % 16 == 0 && !nonblocking)
            CHECK(step_barrier(context) && step_commit(context), "the commit after call %d", number);
    }
}

static void *run_rank(void *argument) {
    struct part *mine = argument;
    struct example *e = &mine->example;
    uint64_t common = (uint64_t)e->size, own = (uint64_t)e->rank;
    for (int number = 0; number < calls; number++)
        one_turn(mine, &common, &own, number);
    rank_free(mine[1].communicator); /* while slower ranks may still be reading its area */

    e->collective = ALLREDUCE, e->root = 0, e->count = 1 + (e->rank == 0);
    example_fill(e, false);
    prepare(mine, METHOD_SHM);
    CHECK(run(mine) == OUTCOME_ERROR && error_latest()->kind == ERROR_MISMATCH, "a mismatch on rank %d", e->rank);
    end_call(mine);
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

static void run_job(int size, unsigned mechanisms, bool two_levels) {
    for (int c = 0; c < COMMUNICATORS; c++) {
        struct communicator *ranks[MOST_RANKS];
        ranks_create(ranks, size, mechanisms);
        for (int k = 0; k < size; k++) {
            parts[k][c] = (struct part){ranks[k], .example = example_create(k, size)};
            if (two_levels)
                form_groups(communicator_context(ranks[k]));
        }
    }
    for (int k = 0; k < size; k++) {
        for (int method = METHOD_SHM; method < METHODS; method++)
            choices[k][method] = (struct choice){method, .counter = counter_for(0, methods[method])};
        choices[k][METHOD_SCHEDULE].program = linear(k, size);
    }
    arena_process()->xpmem_segid = 1;
    on_threads(run_rank, parts, sizeof *parts, size);
    for (int k = 0; k < size; k++) {
        rank_free(parts[k][0].communicator);
        for (int c = 0; c < COMMUNICATORS; c++)
            example_free(&parts[k][c].example);
    }
    printf("%d calls on %d threads: right\n", COMMUNICATORS * calls, size);
}

int main(int argc, char **argv) {
    calls = argc > 1 ? atoi(argv[1]) / COMMUNICATORS : 500;
    context_first_step = -(uint64_t)100;
    choice_asker = choose;
    requests_use_thread(mpi.threads = true);
    xpmem_start(&(struct xpmem_library){make, release, get, release, attach, detach});
    run_job(2, 1 << BY_XPMEM, false);
    run_job(3, 1 << BY_XPMEM, false);
    run_job(4, 0, false);
    run_job(MOST_RANKS, 1 << BY_XPMEM, true);
    requests_use_thread(false);
    CHECK(counter_for(0, "direct")->calls[BY_XPMEM], "no call has lent its buffers");
}
