/* Why a thread's latest call into the engine returned false. Code on a fiber leaves this alone, since it may change
 * threads: it breaks its context, and whoever drives it finds the words. */
#pragma once
#include "api.h"

/* Returns false. */
bool error_set(int kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A copy of the latest, to be freed. NULL if there is no memory. */
struct error *error_keep(void);
