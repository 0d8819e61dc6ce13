/* The use of the engine within a lower-case call. */
#include "python/objects/exchange.h"

#include "python/entry.h"

/* The program's code may have run since the call began, and started requests or freed the communicator. */
bool exchange_enter(struct session *session) {
    struct binding *binding = session->binding;
    if (binding->closed)
        return raise_own("Error", "the communicator was freed during a collective on it");
    if (binding->posted && !binding_find((PyObject *)binding, true, &binding))
        return false;
    return binding_enter(session->binding, true);
}

bool exchange_exit(struct session *session, bool done) {
    struct context *context = session->binding->context;
    binding_resume(context);
    if (context->transport > session->transport)
        session->transport = context->transport;
    if (!done && !PyErr_Occurred())
        binding_raise(session->binding);
    binding_exit(session->binding);
    return done;
}

bool exchange_run(struct session *session, struct call call) {
    const struct row *row = row_of(&call);
    struct context *context = session->binding->context;
    size_t nbytes = row->size == SIZE_MEAN_BLOCK ? call.bytes / (size_t)session->size : call.bytes;
    call.objects = true;
    call.element = row->reduces ? call.element : TYPE_OTHER;
    binding_resume(context);
    if (!entry_run(session->binding, &call,
                   &(struct question){call.collective, call.element, call.op, call.root, nbytes, NULL}, call.bytes))
        return false;
    if (context->transport > session->transport)
        session->transport = context->transport;
    return true;
}

bool exchange_call(struct session *session, struct call call) {
    return exchange_enter(session) && exchange_exit(session, exchange_run(session, call));
}
