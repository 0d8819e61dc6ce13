#include "collectives/forms.h"
#include "collectives/levels.h"

static bool by_segment(struct context *context, const struct call *call) {
    (void)call;
    if (context->group_count == 1)
        return step_barrier(context);
    return step_signal(context) && (!levels_leads(context) || levels_await_group(context)) && step_signal(context) &&
           levels_await_leaders(context);
}

static bool by_library(struct context *context, const struct call *call) {
    return library_call(context, call->collective, NULL, 0);
}

const struct forms barrier_forms = {by_segment, by_segment, by_library};
