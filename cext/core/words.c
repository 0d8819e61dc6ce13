#include "core/words.h"
#include "core/wait.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_RANKS = 32 };

__attribute__((format(printf, 2, 3))) static void say(struct error *error, const char *format, ...) {
    size_t length = strlen(error->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text + length, sizeof error->text - length, format, arguments);
    va_end(arguments);
}

#define NAME_IN(list, index) ((index) < sizeof(list) / sizeof *(list) ? (list)[index] : "unknown")

/* As in "allreduce(20 bytes, float32, SUM)". */
static void say_call(struct error *error, const struct signature *call) {
    static const char *const collectives[] = COLLECTIVE_NAMES, *const elements[] = ELEMENT_NAMES,
                             *const ops[] = OPERATION_NAMES;
    const struct row *row = &collective_rows[call->collective < COLLECTIVES ? call->collective : BARRIER];
    bool sized = call->objects || row->size != SIZE_NONE;
    say(error, "%s(%s", NAME_IN(collectives, call->collective), call->objects ? "objects" : "");
    if (sized && !call->objects)
        say(error, "%" PRIu64 " bytes", call->bytes);
    if (row->reduces && !call->objects)
        say(error, ", %s", NAME_IN(elements, call->element));
    if (row->reduces)
        say(error, ", %s", NAME_IN(ops, call->op));
    if (row_is_rooted(row))
        say(error, "%sroot %d", sized ? ", " : "", call->root);
    say(error, ")");
}

static void say_where(struct error *error, const struct context *context, uint64_t call, bool with_call) {
    char name[256] = "";
    if (context->status.comm && mpi.running)
        mpi.Comm_get_name(context->status.comm, name, &(int){0});
    *error->text = 0;
    if (call)
        say(error, "call %" PRIu64 " on ", call);
    else
        say(error, "the first call on ");
    if (*name || context->status.name)
        say(error, "%s", context->status.name ? context->status.name : name + (strncmp(name, "MPI_", 4) ? 0 : 4));
    else
        say(error, "a communicator of %d ranks", context->size);
    if (call && with_call) {
        say(error, ", ");
        say_call(error, &context->status.call);
    }
    say(error, ": ");
}

static void say_absent(struct error *error, struct context *context) {
    int *ranks = malloc((size_t)context->size * sizeof *ranks), count = ranks ? context_absent(context, ranks) : 0;
    for (int k = 0; k < count && k < LISTED_RANKS; k++)
        say(error, "%srank %d", k ? ", " : "", ranks[k]);
    if (count > LISTED_RANKS)
        say(error, " and %d more", count - LISTED_RANKS);
    if (!count)
        say(error, "the other ranks");
    free(ranks);
}

static void say_advice(struct error *error, const struct signature *ours, const struct signature *theirs) {
    struct error words[2] = {0};
    say_call(&words[0], ours);
    say_call(&words[1], theirs);
    bool alike = !strcmp(words[0].text, words[1].text);
    if (ours->collective != theirs->collective)
        say(error, ". Every rank must call the same collectives in the same order");
    else if (ours->objects != theirs->objects)
        say(error, ". Every rank must call the method for objects, or else every rank the one for buffers");
    else if (!alike && ours->objects)
        say(error, ". Every rank must pass the same op and root");
    else if (!alike)
        say(error, ". Every rank must pass the same size, and where they apply the same dtype, op and root");
    else if (ours->root != theirs->root)
        say(error, ", but with other counts. Every rank must pass the same counts");
    else if (ours->algorithm != theirs->algorithm) /* Python puts names in the place of these numbers */
        say(error,
            ", but by algorithm %08" PRIx32 " and by algorithm %08" PRIx32
            ". Every rank must force, select and register the same algorithms",
            ours->algorithm, theirs->algorithm);
    else
        say(error, ", but they disagreed on an earlier call, in which neither waited for the other");
}

static void say_mismatch(struct error *error, const struct failure *failure) {
    int first = failure->ranks[0] > failure->ranks[1];
    say(error, failure->code ? "in an earlier call, rank %d was in " : "rank %d is in ", failure->ranks[first]);
    say_call(error, &failure->calls[first]);
    say(error, ", rank %d in ", failure->ranks[!first]);
    say_call(error, &failure->calls[!first]);
    say_advice(error, &failure->calls[first], &failure->calls[!first]);
}

static const char *why_given_up(int fault) {
    return fault == FAULT_TIMEOUT       ? "it waited for longer than ACOLL_TIMEOUT"
           : fault == FAULT_INTERRUPTED ? "it was interrupted"
           : fault == FAULT_MEMORY      ? "it ran out of memory"
                                        : "see its own error";
}

/* Returns the kind of error. */
static int say_fault(struct error *error, struct context *context) {
    const struct failure *failure = &context->status.failure;
    int peer = failure->ranks[1];
    char library[1024] = "";
    switch ((enum fault)failure->fault) {
    case FAULT_MISMATCH:
        say_mismatch(error, failure);
        return ERROR_MISMATCH;
    case FAULT_PAIR:
        say(error, "rank %d sends %" PRIu64 " bytes to rank %d, which expects %" PRIu64 " bytes", failure->ranks[0],
            failure->calls[0].bytes, peer, failure->calls[1].bytes);
        say(error, ". Each send count must equal its receiver's count");
        return ERROR_MISMATCH;
    case FAULT_ORDER:
        say(error, "the ranks have started different nonblocking collectives before it. Every rank must call the same "
                   "collectives in the same order, whether they block or not");
        return ERROR_MISMATCH;
    case FAULT_LEFT:
        say(error, "rank %d has exited or freed the communicator without making this call. See its own output for why",
            peer);
        return ERROR_PEER_LOST;
    case FAULT_DIED:
        say(error, "the process of rank %d has died", peer);
        return ERROR_PEER_LOST;
    case FAULT_GAVE_UP:
        say(error, "rank %d gave up; %s", peer, why_given_up(failure->code));
        return ERROR_PEER_LOST;
    case FAULT_TIMEOUT:
        say(error, "gave up on ");
        say_absent(error, context);
        say(error, " after %g s (ACOLL_TIMEOUT)", context->status.settings.timeout);
        return ERROR_TIMEOUT;
    case FAULT_SYSTEM:
        say(error, "can't reach the buffer of rank %d: %s. ACOLL_SINGLE_COPY=none avoids such access", peer,
            strerror(failure->code));
        break;
    case FAULT_CORRUPT:
        say(error, "rank %d posted an offset or a size that is out of bounds", peer);
        break;
    case FAULT_LIBRARY:
        if (failure->code)
            mpi.Error_string(failure->code, library, &(int){0});
        say(error, failure->code ? "the MPI library failed: %s" : "blocks of this length need acoll's own messages%s",
            failure->code ? library : ": make a blocking call on the communicator first, at THREAD_MULTIPLE");
        break;
    case FAULT_MEMORY:
        say(error, "out of memory");
        break;
    case FAULT_NONE:
    case FAULT_INTERRUPTED:
        say(error, "the wait was interrupted, so this communicator can't be used again");
    }
    return ERROR_OTHER;
}

/* The first words are kept, since they tell who was absent then. */
bool words_for_failure(struct context *context) {
    const struct failure *failure = &context->status.failure;
    struct error *error = error_latest();
    wait_hooks.unlock();
    if (context->error)
        return error_set(context->error->kind, "this communicator failed earlier, in %.900s", context->error->text);
    say_where(error, context, failure->call, failure->fault != FAULT_MISMATCH);
    error->kind = say_fault(error, context);
    say(error, ".");
    context->error = error_keep();
    return false;
}

void words_keep(struct context *context, int kind, const char *text) {
    error_set(kind, "%s", text);
    if (!context->error)
        context->error = error_keep();
}

void words_for_delay(struct context *context, struct error *warning) {
    say_where(warning, context, context->status.calls, true);
    say(warning, "still waiting for ");
    say_absent(warning, context);
    say(warning, " after %g s. Set ACOLL_TIMEOUT to make this an error", context->status.settings.warn_after);
}
