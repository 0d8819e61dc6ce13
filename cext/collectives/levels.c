#include "collectives/levels.h"

static int await_some(struct context *context, bool leaders) {
    int count = 0;
    for (int k = 0; k < context->member_count; k++) {
        if (context->members[k].leader != (leaders ? k : context->me))
            continue;
        if (!step_await(context, k))
            return 0;
        context->sources[count++] = step_data(context, k);
    }
    return count;
}

int levels_await_group(struct context *context) { return await_some(context, false); }

int levels_await_leaders(struct context *context) {
    int count = await_some(context, true);
    if (count) /* each leader has seen its group's previous step */
        context->known = context->step - 1;
    return count;
}
