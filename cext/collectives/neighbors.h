/* The neighbourhood collectives, on any placement. They take no step, so a rank waits for its neighbours alone. */
#pragma once
#include "core/context.h"

bool neighbors_exchange(struct context *context, const struct call *call);
