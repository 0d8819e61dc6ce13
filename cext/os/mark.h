/* The marks of acollpy/runtime/presence.py. They are made here, since the last is due after Python has ended. */
#pragma once
#include "api.h"

/* Make the mark that `mark_goodbye_as` has named. */
void mark_goodbye(void);
