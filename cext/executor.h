/* Runs a lowered schedule. */
#pragma once
#include "call.h"
#include "context.h"

bool executor_run(struct context *context, const struct call *call, const struct program *program);
