/* The lower-case collectives. */
#pragma once
#include "python/calls/method.h"

extern const struct replacement object_methods[];

/* Once, before any of them is called. False after an exception. */
bool objects_start(void);
