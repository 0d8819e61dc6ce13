/* The use of the engine within a lower-case call. */
#include "python/objects/exchange.h"

#include "core/words.h"
#include "engine/choice.h"
#include "engine/collective.h"
#include "engine/dispatch.h"
#include "python/state/hooks.h"

/* The program's code may have run since the call began, and started requests or freed the communicator. */
bool exchange_enter(struct session *session) {
    session->begun = true;
    engine_enter_briefly(false, &session->thread);
    enum outcome outcome = collective_enter(session->communicator);
    if (outcome == OUTCOME_DONE)
        return true;
    engine_exit(session->thread);
    if (outcome == OUTCOME_PASSED)
        error_set(ERROR_OTHER, "the communicator was excluded during a collective on it");
    return raise_error(error_latest());
}

static void note_transport(struct session *session) {
    if (session->context->transport > session->transport)
        session->transport = session->context->transport;
}

bool exchange_exit(struct session *session, bool done) {
    note_transport(session);
    if (!done && session->context->status.failure.fault)
        words_for_failure(session->context);
    collective_exit(session->communicator);
    engine_exit(session->thread);
    return done || raise_error(error_latest());
}

bool exchange_run(struct session *session, struct call call) {
    const struct row *row = row_of(&call);
    size_t nbytes = row->size == SIZE_MEAN_BLOCK ? call.bytes / (size_t)session->size : call.bytes;
    call.objects = true;
    call.element = row->reduces ? call.element : TYPE_OTHER;
    const struct choice *choice =
        choice_find(session->communicator,
                    &(struct question){call.collective, call.element, call.op, call.root, .nbytes = nbytes}, false);
    if (choice && !collective_is_brief(session->context, choice, call.bytes * (size_t)session->size))
        wait_hooks.unlock();
    bool done = choice && dispatch(session->context, &call, choice);
    note_transport(session);
    return done;
}

bool exchange_call(struct session *session, struct call call) {
    return exchange_enter(session) && exchange_exit(session, exchange_run(session, call));
}
