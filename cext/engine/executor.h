/* Runs a lowered schedule. */
#pragma once
#include "core/call.h"
#include "core/context.h"

bool executor_run(struct context *context, const struct call *call, const struct program *program);
