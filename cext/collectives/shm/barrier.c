#include "collectives/shm/shm.h"

bool shm_barrier(struct context *context, const struct call *call) {
    (void)call;
    if (context->group_count == 1)
        return step_barrier(context);
    return step_signal(context) && (!shm_leads(context) || shm_await_group(context)) && step_signal(context) &&
           shm_await_leaders(context);
}
