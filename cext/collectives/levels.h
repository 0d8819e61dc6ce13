/* Two levels: each group's leader hears from its group, and everybody from the leaders. That is a step more, but far
 * fewer cache lines cross between caches and sockets. */
#pragma once
#include "transport/step.h"

/* These list the awaited members' data in context->sources, and return their number, or 0 after a failure. */
int levels_await_group(struct context *context);
int levels_await_leaders(struct context *context);

static inline bool levels_leads(const struct context *context) {
    return context->members[context->me].leader == context->me;
}
