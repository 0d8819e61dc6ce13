/* How the engine's errors leave through MPI's interface, which has only codes. */
#pragma once
#include "base/error.h"

/* A new code of the class MPI_ERR_OTHER, whose string is the error's text, as far as that fits. */
int errors_make_code(const struct error *error);

/* The error behind the latest such code that this thread has been given. Whoever wants it clears its kind first. */
struct error *errors_reported(void);
