#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local struct error latest;

struct error *error_latest(void) { return &latest; }

bool error_set(int kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(latest.text, sizeof latest.text, format, arguments);
    va_end(arguments);
    latest.kind = kind;
    return false;
}

struct error *error_keep(void) {
    struct error *copy = malloc(sizeof *copy);
    if (copy)
        *copy = latest;
    return copy;
}
