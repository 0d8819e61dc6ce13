#include "engine/trials.h"

#include <stdlib.h>

#include "base/copy.h"
#include "os/clock.h"

/* The last two are the best of those before them: with the other copy routine, and with the other kind of stores into
 * the output. */
enum { WAY_USUAL, WAY_STREAMED_SEGMENT, WAY_SEGMENT, WAY_OTHER_COPY, WAY_OTHER_OUTPUT, WAYS };

/* In a trial each way gets a sample to settle the caches, and then those that count. A sample is one call, or two where
 * there is a root, since a rank that runs ahead in one call pays for that in the next. */
enum { SAMPLES = 3, TURN = 1 + SAMPLES, FIRST_TRIAL = 4, SECOND_TRIAL = 256, TRIAL_EVERY = 2048 };

/* One for each power of two. Smaller outputs stay in the cache on any CPU. */
enum { CLASSES = 16, STREAM_OUTPUT_FROM = 1 << 20 };

/* Beyond the caches, the first calls copy as the MPI libraries do. */
enum { MEMCPY_FROM = 12 << 20 };

/* A way has to be better by this part to count as better. */
enum { MARGIN = 25 };

/* The least of a way's samples, in ns; waits for late peers and other noise only add. The period lasts until the next
 * long call starts, so it includes the cost that falls on the program's next write to its buffers. */
struct cost {
    uint64_t call, period;
};

struct record {
    uint64_t calls;
    struct cost costs[WAYS], sample;
    struct copying ways[WAYS];
    int best;
    uint8_t by_memcpy; /* as in the best way of the latest trial, from which the next one starts */
};

struct trials {
    struct cost *sample; /* of the latest long call, if that counts */
    struct cost *least;  /* of its way, if it ends the sample */
    uint64_t started;
    struct record all[COLLECTIVES][CLASSES];
};

static bool is_better(uint64_t ours, uint64_t theirs) { return ours + theirs / MARGIN < theirs; }
static bool is_far_better(uint64_t ours, uint64_t theirs) { return ours + 3 * (theirs / MARGIN) < theirs; }

/* The periods decide where they differ. Where the program's own work drowns the difference, the calls do. */
static int best_of(const struct record *record, int count) {
    int best = 0;
    for (int way = 1; way < count; way++) {
        struct cost ours = record->costs[way], theirs = record->costs[best];
        if (is_better(ours.period, theirs.period) ||
            (!is_better(theirs.period, ours.period) && is_better(ours.call, theirs.call)))
            best = way;
    }
    return best;
}

static struct record *record_for(struct context *context, int collective, size_t bytes) {
    if (!context->trials && !(context->trials = calloc(1, sizeof *context->trials)))
        return NULL;
    return &context->trials->all[collective][least((size_t)(63 - __builtin_clzll(bytes / TRIALS_FROM)), CLASSES - 1)];
}

/* How many calls ago the latest trial started. */
static uint64_t since_trial(uint64_t calls) {
    return calls >= TRIAL_EVERY ? calls % TRIAL_EVERY : calls - (calls >= SECOND_TRIAL ? SECOND_TRIAL : FIRST_TRIAL);
}

static struct copying way_to_try(const struct record *record, int way) {
    if (way >= WAY_OTHER_COPY) {
        struct copying copying = record->ways[best_of(record, way)];
        if (way == WAY_OTHER_COPY)
            copying.by_memcpy = copying.by_memcpy == MEMCPY_NEVER ? MEMCPY_ALWAYS : MEMCPY_NEVER;
        copying.streams_output ^= way == WAY_OTHER_OUTPUT;
        return copying;
    }
    return (struct copying){way != WAY_USUAL, way == WAY_STREAMED_SEGMENT, false, record->by_memcpy};
}

static bool learn(struct context *context, struct record *record, size_t bytes, unsigned per_sample) {
    struct trials *trials = context->trials;
    int ways = bytes >= STREAM_OUTPUT_FROM ? WAYS : WAYS - 1;
    uint64_t calls = quotient(record->calls++, per_sample), since = since_trial(calls);
    if (calls < FIRST_TRIAL) {
        context->copying.by_memcpy = record->by_memcpy = bytes >= MEMCPY_FROM ? MEMCPY_IF_HUGE : MEMCPY_NEVER;
        return false;
    }
    if (since >= (uint64_t)ways * TURN) {
        if (since == (uint64_t)ways * TURN) {
            record->best = best_of(record, ways);
            record->by_memcpy = record->ways[record->best].by_memcpy;
        }
        context->copying = record->ways[record->best];
        return false;
    }
    int way = (int)(since / TURN);
    if (since % TURN == 0) {
        record->ways[way] = way_to_try(record, way);
        record->costs[way] = (struct cost){UINT64_MAX / 2, UINT64_MAX / 2};
    }
    /* A way that is behind on both counts after its first sample gets no more, since each one costs the program. */
    int best = best_of(record, way);
    struct cost ours = record->costs[way], theirs = record->costs[best];
    if (since % TURN > 1 && is_far_better(theirs.call, ours.call) && is_better(theirs.period, ours.period)) {
        context->copying = record->ways[best];
        return false;
    }
    context->copying = record->ways[way];
    if (record->calls - calls * per_sample == 1)
        record->sample = (struct cost){0, 0};
    trials->sample = since % TURN ? &record->sample : NULL;
    trials->least = record->calls % per_sample ? NULL : &record->costs[way];
    trials->started = now_ns();
    return trials->sample;
}

static void end_period(struct trials *trials) {
    struct cost *sample = trials->sample, *kept = trials->least;
    sample->period += now_ns() - trials->started;
    if (kept)
        *kept = (struct cost){least(kept->call, sample->call), least(kept->period, sample->period)};
    trials->sample = NULL;
}

bool trials_begin(struct context *context, const struct call *call, const struct choice *choice, size_t bytes) {
    struct record *record = record_for(context, call->collective, bytes);
    if (!record)
        return false;
    if (context->trials->sample)
        end_period(context->trials);
    bool timed = learn(context, record, bytes, 1 + row_is_rooted(row_of(call)));
    copy_prefer_memcpy(context->copying.by_memcpy);
    if (!choice->adapts)
        context->copying.avoids_cma = choice->avoids_cma;
    return timed;
}

void trials_end(struct context *context) { context->trials->sample->call += now_ns() - context->trials->started; }
