#include "core/survey.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "core/wait.h"
#include "os/mark.h"

/* A rank may do its part and leave just before a look, so only this many in a row count. */
enum { LOOKS = 10, HINT_AFTER = 8 };

enum { TELLING = 1 << 7 };

/* Whether all ranks of the job are known to run under acoll. */
static _Atomic bool all_have_met;

static int read_mark(const struct context *context, enum mark mark, int rank) {
    const struct survey *survey = context->survey;
    int there = survey->world_ranks[rank];
    return there < 0 ? -1 : mark_read(mark_place(mark, there, mark == MARK_WAITS ? survey->topic : 0));
}

static bool is_world(const struct context *context) { return context->status.comm == mpi.is.comm_world; }

/* MPI has no id for a communicator that is equal on all ranks, so the topic is its group, and two ranks may be waiting
 * on different ones. Their counts of nonblocking calls prove a fault only if no other thread can be on its way. The
 * mark holds the count, and some bits of the handle, which is equal where the ranks have made communicators alike. */
static uint8_t own_value(const struct context *context) {
    mpi_handle comm = context->status.comm,
               label = mpi.is.handle_bytes == 4 || !mpi.Comm_c2f ? comm : (mpi_handle)mpi.Comm_c2f(comm);
    bool telling = !context->survey->agreed && (is_world(context) || !mpi.threads || wait_hooks.is_only_thread());
    return telling ? (uint8_t)(TELLING | label << 3 | (context->survey->posted & 7)) : 0;
}

static uint64_t own_place(const struct survey *survey) { return mark_place(MARK_WAITS, mpi.world_rank, survey->topic); }

static bool arrive(struct context *context) {
    struct survey *survey = context->survey;
    if (!(survey->world_ranks = malloc((size_t)context->size * sizeof(int))) ||
        mpi_world_ranks(context->status.comm, context->size, survey->world_ranks))
        return context_fail(context, FAULT_MEMORY, -1, 0);
    survey->topic = is_world(context);
    for (int k = 0; k < context->size; k++)
        survey->topic = hash_add(survey->topic, (uint64_t)survey->world_ranks[k]);
    mark_set(own_place(survey), own_value(context));
    return true;
}

/* The first rank of each host speaks. */
static void hint(struct context *context) {
    int unseen = -1;
    context->survey->hinted = true;
    for (int k = context->size; k-- > 0;) {
        if (k < context->rank && read_mark(context, MARK_WAITS, k) >= 0)
            return;
        unseen = k != context->rank && read_mark(context, MARK_PRESENT, k) < 0 ? k : unseen;
    }
    if (unseen >= 0 && !all_have_met)
        fprintf(
            stderr,
            "acoll: rank %d has waited %d s in a first collective, and can't tell whether rank %d runs under acoll. "
            "If the job hangs, the likely cause is that some of its programs didn't start with `acoll run`.\n",
            mpi.world_rank, HINT_AFTER, context->survey->world_ranks[unseen]);
}

bool survey_look(struct context *context, double seconds) {
    struct survey *survey = context->survey;
    int fault = FAULT_NONE, rank = -1;
    if (!survey->world_ranks && !arrive(context))
        return false;
    for (int k = 0, own = own_value(context); k < context->size && fault != FAULT_LEFT; k++) {
        int theirs = k == context->rank ? own : read_mark(context, MARK_WAITS, k);
        bool left = k != context->rank && read_mark(context, MARK_LEFT, k) >= 0;
        /* One that did arrive has left because of another, or because it timed out, as this rank will. */
        int found = left && theirs < 0                                               ? FAULT_LEFT
                    : own && theirs > 0 && theirs != own && (theirs ^ own) >> 3 == 0 ? FAULT_ORDER
                    : left && !context->status.settings.timeout                      ? FAULT_GAVE_UP
                                                                                     : FAULT_NONE;
        if (found && (!fault || found == FAULT_LEFT)) {
            fault = found;
            rank = k;
        }
    }
    if (seconds >= HINT_AFTER && !survey->hinted)
        hint(context);
    survey->doubts = fault ? survey->doubts + 1 : 0;
    return survey->doubts < LOOKS || context_fail(context, fault, rank, 0);
}

/* Another rank may go on to the next communicator while this one is still in the set-up. */
void survey_agree(struct survey *survey) {
    survey->agreed = true;
    if (survey->world_ranks) {
        mark_clear(own_place(survey));
        mark_set(own_place(survey), 0);
    }
}

int survey_absent(struct context *context, int *ranks) {
    int count = 0;
    for (int k = 0; context->survey->world_ranks && k < context->size; k++)
        if (k != context->rank && read_mark(context, MARK_WAITS, k) < 0 &&
            (context->size == 2 || read_mark(context, MARK_PRESENT, k) >= 0))
            ranks[count++] = k;
    return count;
}

/* After a failure the mark stays, so that the others don't blame this rank. */
void survey_end(struct context *context, bool ranks_have_met) {
    struct survey *survey = context->survey;
    if (!ranks_have_met && !survey->world_ranks)
        arrive(context);
    if (ranks_have_met && survey->world_ranks)
        mark_clear(own_place(survey));
    if (ranks_have_met && context->size == mpi.world_size)
        all_have_met = true;
    free(survey->world_ranks);
    context->survey = NULL;
}
