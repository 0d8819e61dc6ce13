#include "engine/collective.h"

#include <string.h>

#include "base/hot.h"
#include "base/reduce.h"
#include "core/words.h"
#include "engine/choice.h"
#include "engine/compare.h"
#include "engine/dispatch.h"
#include "engine/other_ops.h"
#include "engine/packing.h"
#include "engine/setup.h"
#include "os/machine.h"
#include "transport/library.h"

/* From here on the poster leaves a call to the progress thread, so that it overlaps with the program. */
enum { SLOW_FROM = 32 << 10 };

void (*collective_observer)(struct communicator *, const struct prepared *, const struct choice *, enum outcome);

static inline enum outcome observe(struct communicator *communicator, const struct prepared *p,
                                   const struct choice *choice, enum outcome outcome) {
    if (collective_observer)
        collective_observer(communicator, p, choice, outcome);
    return outcome;
}

HOT enum outcome collective_enter(struct communicator *communicator) {
    if (communicator->standing == STANDING_LIBRARY)
        return OUTCOME_PASSED;
    if (!communicator_enter(communicator))
        return OUTCOME_ERROR;
    bool well = communicator->standing == STANDING_NEW
                    ? observe(communicator, NULL, NULL, setup_run(communicator, NULL) ? OUTCOME_DONE : OUTCOME_ERROR)
                    : !communicator->context.status.failure.fault || words_for_failure(&communicator->context);
    if (well && communicator->standing == STANDING_READY)
        return OUTCOME_DONE;
    communicator_exit(communicator);
    return well ? OUTCOME_PASSED : OUTCOME_ERROR;
}

HOT void collective_exit(struct communicator *communicator) {
    if (communicator->context.transport != BY_MPI)
        wait_move_messages();
    communicator_exit(communicator);
}

/* Whether the program's own call is what the choice comes to. */
static bool may_pass(const struct context *context, const struct prepared *p, const struct choice *choice) {
    return p->call.op == OP_OTHER || (choice->method == METHOD_LIBRARY && p->arguments.as_mpi && !choice->own_kernels &&
                                      p->call.op != OP_AVG && context->size > 1 && library_suits(context, &p->call));
}

static bool is_on_gpu(const struct prepared *p) {
    bool found = false;
    for (int k = 0; k < 2 && !p->arguments.on_host && !found; k++)
        found = p->touches[k].end && machine_has_gpu_runtime() && !machine_can_read((void *)p->touches[k].start);
    return found;
}

/* Where a rank may pass a GPU's memory, a node's ranks ask each other. Across nodes that would cost too much. */
static bool find_gpus(struct context *context, const struct prepared *p, const struct choice *choice, bool *found) {
    bool spans = context_spans_nodes(context);
    *found = (spans && p->arguments.as_mpi) || is_on_gpu(p);
    return spans || context->size == 1 || (dispatch_open(context, &p->call, choice) && compare_flags(context, found));
}

static enum outcome pass(struct communicator *communicator, const struct prepared *p) {
    counter_add(choice_of_library(&p->question)->counter, BY_MPI, p->moved);
    return observe(communicator, p, NULL, OUTCOME_PASSED);
}

static inline enum outcome run(struct communicator *communicator, struct prepared *p, const struct choice **chosen) {
    struct context *context = &communicator->context;
    const struct choice *choice = *chosen = choice_find(communicator, &p->question, false);
    if (!choice)
        return OUTCOME_ERROR;
    size_t reach = p->touches[0].end - p->touches[0].start + p->touches[1].end - p->touches[1].start;
    if (!collective_is_brief(context, choice, reach) || communicator->has_gpus || collective_observer)
        wait_hooks.unlock();
    bool on_gpus = false;
    if (communicator->has_gpus && p->call.op != OP_OTHER && p->call.collective != BARRIER &&
        !find_gpus(context, p, choice, &on_gpus))
        return words_for_failure(context);
    if (on_gpus)
        return pass(communicator, p);
    /* The library gets an op of the program's in a nonblocking call, and so wherever a call may meet one. */
    bool blocks = !context->nonblocking && !context->status.mixes_forms;
    const struct choice *own = p->call.op == OP_OTHER && blocks && !communicator->has_gpus && !p->question.algorithm
                                   ? other_ops_choose(context, p)
                                   : NULL;
    if (own && !other_ops_run(context, p, *chosen = own))
        return words_for_failure(context);
    if (own)
        return counter_add(own->counter, context->transport, p->moved), OUTCOME_DONE;
    /* In a turn, or beside one, the library gets the call on the context's own communicator. */
    bool passes = may_pass(context, p, choice) && (p->call.op == OP_OTHER || blocks);
    if (!(passes ? dispatch_announce(context, &p->call, choice, p->call.op != OP_OTHER || !p->arguments.as_mpi)
                 : packing_run(context, p, choice, false)))
        return words_for_failure(context);
    counter_add(choice->counter, context->transport, p->moved);
    return passes ? OUTCOME_PASSED : OUTCOME_DONE;
}

/* A call that the library will refuse is announced like one with an op of its own, so that ranks which make another get
 * an error and don't hang. */
HOT enum outcome collective_run(struct communicator *communicator, struct prepared *prepared, enum fitness fitness) {
    const struct choice *choice;
    enum outcome outcome = collective_enter(communicator);
    prepared->abandoned = false;
    if (outcome != OUTCOME_DONE)
        return outcome == OUTCOME_PASSED ? pass(communicator, prepared) : outcome;
    if (fitness == TOO_LONG) {
        prepared->call = (struct call){prepared->call.collective, TYPE_OTHER, OP_OTHER, prepared->call.root,
                                       .bytes = prepared->call.bytes};
        prepared->question.op = OP_OTHER;
        prepared->arguments.operand = NULL;
    }
    outcome = run(communicator, prepared, &choice);
    communicator->passes[prepared->call.collective] = outcome == OUTCOME_PASSED;
    prepared->abandoned = communicator->context.status.failure.fault;
    observe(communicator, prepared, choice, outcome);
    collective_exit(communicator);
    return outcome;
}

static struct posted *posted_of(struct request *request) { return (struct posted *)request; }

static bool is_detached(const struct posted *posted) {
    return posted->request.context != &posted->communicator->context;
}

static bool run_posted(struct request *request) {
    struct posted *posted = posted_of(request);
    return !request->context->status.failure.fault &&
           packing_run(request->context, &posted->prepared, posted->choice, is_detached(posted));
}

static void conclude(struct request *request) {
    struct posted *posted = posted_of(request);
    struct context *context = request->context;
    if (request->failed) {
        struct error before = *error_latest(); /* the driver's own */
        words_for_failure(context);
        posted->error = error_keep();
        posted->unmatched = context->status.failure.fault == FAULT_LEFT;
        *error_latest() = before;
    } else if (posted->choice) {
        counter_add(posted->choice->counter, context->transport, posted->prepared.moved);
    }
    if (context->has_long_scratch)
        context_trim(context);
}

static void for_each_type(const struct posted *posted, void (*action)(const struct datatype *)) {
    if (posted->choice)
        arguments_for_each_type(&posted->prepared.arguments, posted->request.context->size, action);
}

static void finish(struct posted *posted) {
    struct grequest *grequest = posted->grequest;
    struct error *error = posted->error;
    bool unmatched = posted->unmatched;
    if (grequest && error) {
        grequest_fail_on(grequest, posted->communicator);
        posted->error = NULL;
    }
    if (posted->finished)
        posted->finished(posted);
    else
        atomic_store_explicit(&posted->done, true, memory_order_release);
    if (grequest)
        grequest_finish(grequest, error, unmatched);
}

static void release(struct request *request) {
    struct posted *posted = posted_of(request);
    for_each_type(posted, datatype_release);
    posted->communicator->in_library -= posted->uses_handle;
    communicator_release(posted->communicator);
    finish(posted);
}

static bool begin(struct communicator *communicator, struct posted *posted, mpi_handle *handle) {
    posted->communicator = communicator;
    communicator_reference(communicator);
    posted->request.context = posted->request.context ? posted->request.context : &communicator->context;
    return !handle || (posted->grequest = grequest_start(handle));
}

static bool submit(struct communicator *communicator, struct posted *posted, mpi_handle *handle) {
    if (!begin(communicator, posted, handle))
        return false;
    if (posted->choice)
        observe(communicator, &posted->prepared, posted->choice, OUTCOME_DONE);
    posted->request.conclude = conclude;
    posted->request.release = release;
    for_each_type(posted, datatype_hold);
    communicator_hold(communicator);
    communicator->in_library += posted->uses_handle |= is_detached(posted);
    if (is_detached(posted))
        request_start(&posted->request);
    queue_post(&communicator->queue, &posted->request);
    return true;
}

/* Until its set-up, each rank has only its own. */
static struct settings settings_of(const struct communicator *communicator) {
    struct rules *rules = communicator->standing == STANDING_NEW ? rules_own(false) : NULL;
    struct settings settings = rules ? rules->settings : communicator->context.status.settings;
    rules_release(rules);
    return settings;
}

/* The library has to get a call when it is posted, in the program's order, while earlier ones may use the context. */
static bool detach(const struct communicator *communicator, struct posted *posted) {
    struct context *context = malloc(sizeof *context);
    if (!context || !context_open(context, communicator->context.rank, communicator->context.size)) {
        free(context);
        return error_set(ERROR_MEMORY, "out of memory");
    }
    struct settings settings = settings_of(communicator);
    context->status.settings = (struct settings){.timeout = settings.timeout, .warn_after = settings.warn_after};
    context->status.comm = communicator->context.status.comm;
    posted->request.context = context;
    return true;
}

bool collective_post_turn(struct communicator *communicator, struct posted *posted, mpi_handle *handle) {
    posted->request.slow = true;
    return submit(communicator, posted, handle);
}

static bool needs_order(struct communicator *communicator, const struct question *question) {
    return communicator->context.size > 2 && is_reduction(question->collective) &&
           rules_order_matters(question->element, question->op) && settings_of(communicator).reproducible;
}

static enum outcome run_at_once(struct communicator *communicator, struct posted *posted, mpi_handle *handle) {
    enum outcome outcome = collective_run(communicator, &posted->prepared, FIT);
    if (outcome == OUTCOME_DONE && !begin(communicator, posted, handle))
        return OUTCOME_ERROR;
    if (outcome == OUTCOME_DONE)
        finish(posted);
    return outcome;
}

/* The library's, unless the engine has a thread for it on every rank. NULL after an error. */
static const struct choice *choose_for_request(struct communicator *communicator, const struct question *question,
                                               bool as_mpi) {
    bool ready = communicator->standing == STANDING_READY, broken = communicator->context.status.failure.fault;
    if (broken || !ready || (as_mpi && communicator->has_gpus) || (!communicator->threads && !question->algorithm))
        return choice_of_library(question);
    const struct choice *choice = choice_find(communicator, question, true);
    if (choice && !communicator->threads && choice->method != METHOD_LIBRARY)
        return error_set(ERROR_VALUE,
                         "a nonblocking call can't run '%s' here: MPI was initialised below THREAD_MULTIPLE",
                         choice->counter->algorithm),
               NULL;
    return choice;
}

static bool takes_its_turn(const struct communicator *communicator, const struct choice *choice, int op, bool as_mpi) {
    const struct status *status = &communicator->context.status;
    return op != OP_OTHER && (choice->method != METHOD_LIBRARY || status->failure.fault ||
                              (status->own_comm && communicator->threads && !as_mpi));
}

/* Whether ranks that post such a call run it in its turn. Otherwise the library gets it at once. */
bool collective_is_queued(struct communicator *communicator, const struct question *question, bool as_mpi) {
    const struct choice *choice = choose_for_request(communicator, question, as_mpi);
    return !choice || takes_its_turn(communicator, choice, question->op, as_mpi);
}

/* Only a call that the library can't make as asked waits for the set-up. */
static bool prepare_to_post(struct communicator *communicator, const struct question *question, bool ordered) {
    if (communicator->freed)
        return error_set(ERROR_VALUE, "the communicator has been freed");
    if (communicator->standing != STANDING_NEW)
        return true;
    if (!ordered && (!question->algorithm || !strcmp(question->algorithm, "mpi")))
        return communicator->posted++, true;
    enum outcome outcome = collective_enter(communicator);
    if (outcome == OUTCOME_DONE)
        communicator_exit(communicator);
    return outcome != OUTCOME_ERROR;
}

HOT enum outcome collective_post(struct communicator *communicator, struct posted *posted, mpi_handle *handle) {
    struct context *context = &communicator->context;
    struct prepared *p = &posted->prepared;
    bool as_mpi = p->arguments.as_mpi, must_pass = p->call.op == OP_OTHER || (!as_mpi && is_on_gpu(p));
    if (communicator->standing == STANDING_LIBRARY || (as_mpi && context->size == 1))
        return pass(communicator, p);
    if (!must_pass && (context->size == 1 || queue_is_mine(&communicator->queue)))
        return run_at_once(communicator, posted, handle);
    bool ordered = !must_pass && needs_order(communicator, &p->question);
    if (!prepare_to_post(communicator, &p->question, ordered))
        return OUTCOME_ERROR;
    if (ordered && !communicator->threads && !(as_mpi && communicator->has_gpus))
        return run_at_once(communicator, posted, handle);
    if (!(posted->choice = choose_for_request(communicator, &p->question, as_mpi)))
        return OUTCOME_ERROR;
    posted->request.run = run_posted;
    posted->request.slow = p->moved >= SLOW_FROM;
    memcpy(posted->request.touches, p->touches, sizeof p->touches);
    if (!must_pass && takes_its_turn(communicator, posted->choice, p->call.op, as_mpi || p->call.neighbors))
        return submit(communicator, posted, handle);
    if (as_mpi && p->call.op != OP_AVG && (!element_is_half(p->call.element) || communicator->has_gpus || is_on_gpu(p)))
        return pass(communicator, p);
    /* The library would run them side by side. And it takes several calls for a huge one, which can't wait. */
    if (queue_touches(&communicator->queue, &posted->request) && !queue_drain(&communicator->queue, &context->status))
        return OUTCOME_ERROR;
    if (must_pass || p->call.neighbors)
        return pass(communicator, p);
    bool huge = p->question.nbytes * (size_t)context->size > MPI_PIECE;
    if (!detach(communicator, posted) || !submit(communicator, posted, handle))
        return OUTCOME_ERROR;
    while (huge && !queue_drain(&communicator->queue, &context->status))
        ;
    return OUTCOME_DONE;
}

void collective_forget(struct posted *posted) {
    if (posted->communicator && is_detached(posted) && !posted->request.failed) {
        context_close(posted->request.context);
        context_free(posted->request.context);
        free(posted->request.context);
    }
    if (posted->communicator)
        communicator_unreference(posted->communicator);
    free(posted->error);
}
