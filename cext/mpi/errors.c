#include "mpi/errors.h"

#include <stdio.h>

#include "mpi/abi.h"

static _Thread_local struct error reported;

struct error *errors_reported(void) { return &reported; }

/* Libraries have room for only so many codes. */
int errors_make_code(const struct error *error) {
    enum { MOST_CODES = 100, LEAST_ERROR_STRING = 255 };
    static _Atomic unsigned made;
    char text[LEAST_ERROR_STRING];
    int code;
    snprintf(text, sizeof text, "acoll: %.*s", LEAST_ERROR_STRING - 8, error->text);
    bool added =
        made++ < MOST_CODES && !mpi.Add_error_code(mpi.is.other_error, &code) && !mpi.Add_error_string(code, text);
    return added ? code : mpi.is.other_error;
}
