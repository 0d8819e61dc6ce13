/* Pickles to objects. */
#pragma once
#include "python/messages/dialect.h"

/* What pickle's loads would give, or NULL unless all of the bytes are in acoll's dialect. It never raises, and any
 * bytes are safe. `owner` is NULL, or keeps them alive and gives them up to the result. */
PyObject *pickle_load(char *start, size_t bytes, PyObject *owner);
