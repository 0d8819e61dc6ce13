#include "engine/choice.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/hot.h"
#include "base/reduce.h"

enum verdict (*choice_asker)(struct communicator *, const struct question *, const char *, struct answer *);

/* So many are under 1 KiB, which malloc serves from the thread's cache. */
enum { ANSWERS = 20 };

/* The latest for one collective. */
struct answers {
    unsigned epoch, count, next;
    struct remembered {
        size_t low, high;
        uint64_t algorithm_id;
        int element, op, root; /* the root is -1 for any */
        const struct choice *choice;
    } list[ANSWERS];
};

static _Atomic unsigned epoch;

void choice_forget_all(void) { epoch++; }

void choice_use_selector(struct communicator *communicator, bool selects) {
    communicator->selects = selects;
    communicator->epoch++;
}

static struct choice standbys[STANDBYS][COLLECTIVES];

static void make_standbys(void) {
    static const char *const names[] = {"mpi", "mpi", "shm", "ordered", "node_aware", "neighbors"};
    static const int methods[] = {METHOD_LIBRARY, METHOD_LIBRARY,    METHOD_SHM,
                                  METHOD_LINEAR,  METHOD_NODE_AWARE, METHOD_NEIGHBORS};
    for (int k = 0; k < STANDBYS; k++)
        for (int collective = 0; collective < COLLECTIVES; collective++)
            standbys[k][collective] = (struct choice){methods[k], .own_kernels = k == STANDBY_LIBRARY_WITH_KERNELS,
                                                      .counter = counter_for(collective, names[k])};
}

const struct choice *choice_standby(enum standby which, int collective) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_standbys);
    return &standbys[which][collective];
}

static bool library_differs(const struct question *question) {
    return is_reduction(question->collective) && question->op != OP_OTHER &&
           rules_library_differs(question->element, question->op);
}

const struct choice *choice_of_library(const struct question *question) {
    return choice_standby(library_differs(question) ? STANDBY_LIBRARY_WITH_KERNELS : STANDBY_LIBRARY,
                          question->collective);
}

static bool needs_order(const struct context *context, const struct question *question) {
    return context->status.settings.reproducible && is_reduction(question->collective) &&
           rules_order_matters(question->element, question->op);
}

/* For a rule that isn't a schedule. */
static bool can_run(const struct context *context, const struct question *question, const struct rule *rule) {
    bool forced = rule->flags >> RULE_FORCED & 1,
         halves = is_reduction(question->collective) && element_is_half(question->element);
    if (context->size == 1)
        return true;
    if (rule->choice.method == METHOD_LIBRARY)
        return context->status.comm && !needs_order(context, question) &&
               !(forced ? halves : library_differs(question));
    /* With one rank on each node there is nothing to gain, and the library may have help from the network. */
    if (rule->choice.method == METHOD_NODE_AWARE && context->nodes)
        return !needs_order(context, question) && (forced || context->nodes->largest > 1 || library_differs(question));
    return !context_spans_nodes(context);
}

static bool applies(const struct context *context, const struct question *question, const struct rule *rule,
                    struct answer *answer) {
    if (rule->collective != question->collective || context->size < rule->min_ranks ||
        context->size > rule->max_ranks || rule->nodes == (context_spans_nodes(context) ? 1 : 2))
        return false;
    if (question->nbytes < rule->low)
        answer->high = least(answer->high, rule->low - 1);
    else if (question->nbytes > rule->high)
        answer->low = most(answer->low, rule->high + 1);
    return question->nbytes >= rule->low && question->nbytes <= rule->high;
}

static enum verdict try_rule(struct communicator *communicator, const struct question *question,
                             const struct rule *rule, struct answer *answer) {
    bool forced = rule->flags >> RULE_FORCED & 1, native = rule->choice.method != METHOD_SCHEDULE;
    const char *name = rule->choice.counter->algorithm;
    if (native && can_run(&communicator->context, question, rule)) {
        answer->choice = &rule->choice;
        return VERDICT_GIVEN;
    }
    if (communicator->has_python && (forced || !native))
        return choice_asker(communicator, question, forced ? NULL : name, answer);
    if (forced)
        error_set(ERROR_VALUE, "ACOLL_ALGORITHM: '%s' can't run here%s", name,
                  native ? "" : ": a schedule needs Python in every process");
    return forced ? VERDICT_ERROR : VERDICT_NONE;
}

bool choice_decide(struct communicator *communicator, const struct question *question, struct answer *answer) {
    const struct context *context = &communicator->context;
    const struct rules *rules = communicator->rules;
    bool asks = question->algorithm || (communicator->selects && question->op != OP_OTHER);
    *answer = (struct answer){.high = SIZE_MAX};
    if (is_neighborly(question->collective))
        return (answer->choice = choice_standby(STANDBY_NEIGHBORS, question->collective));
    enum verdict verdict = asks ? choice_asker(communicator, question, NULL, answer) : VERDICT_NONE;
    for (size_t k = 0; verdict == VERDICT_NONE && question->op != OP_OTHER && k < rules->count; k++) {
        const struct rule *rule = &rules->list[k];
        if ((asks && rule->flags >> RULE_FORCED & 1) || !applies(context, question, rule, answer) ||
            (verdict = try_rule(communicator, question, rule, answer)) != VERDICT_GIVEN)
            continue;
        answer->low = most(answer->low, rule->low);
        answer->high = least(answer->high, rule->high);
        answer->source = rule->source;
    }
    if (verdict != VERDICT_NONE)
        return verdict == VERDICT_GIVEN;
    answer->choice = question->op == OP_OTHER         ? choice_of_library(question)
                     : !context_spans_nodes(context)  ? choice_standby(STANDBY_SEGMENT, question->collective)
                     : needs_order(context, question) ? choice_standby(STANDBY_IN_ORDER, question->collective)
                                                      : choice_of_library(question);
    return true;
}

static const struct choice *find_anew(struct communicator *communicator, const struct question *question,
                                      struct answers **place) {
    unsigned now = epoch + communicator->epoch;
    struct answer answer;
    if (!choice_decide(communicator, question, &answer))
        return NULL;
    bool fresh = !*place;
    struct answers *answers = fresh ? (*place = malloc(sizeof *answers)) : *place;
    if (!answers)
        return answer.choice;
    if (fresh || answers->epoch != now)
        answers->count = answers->next = 0;
    answers->epoch = now;
    answers->list[answers->count < ANSWERS ? answers->count++ : answers->next++ % ANSWERS] =
        (struct remembered){answer.low,        answer.high,  question->algorithm_id,
                            question->element, question->op, answer.by_root ? question->root : -1,
                            answer.choice};
    return answer.choice;
}

HOT const struct choice *choice_find(struct communicator *communicator, const struct question *question,
                                     bool nonblocking) {
    struct answers **place = &communicator->answers[nonblocking][question->collective];
    unsigned count = *place && (*place)->epoch == epoch + communicator->epoch ? (*place)->count : 0;
    for (unsigned k = 0; k < count; k++) {
        const struct remembered *known = &(*place)->list[k];
        if (known->algorithm_id == question->algorithm_id && question->nbytes >= known->low &&
            question->nbytes <= known->high && known->element == question->element && known->op == question->op &&
            (known->root < 0 || known->root == question->root))
            return known->choice;
    }
    return find_anew(communicator, question, place);
}
