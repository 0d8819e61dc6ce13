/* Words for what the engine finds wrong. They ask the library for names, so they are not for a fiber. */
#pragma once
#include "base/error.h"
#include "core/context.h"

/* The warning that the current call has waited long. */
void words_for_delay(struct context *context, struct error *warning);
