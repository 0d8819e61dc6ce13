/* A call by one of MPI's names, and how it gets to whoever would have had it without acoll. */
#pragma once
#include "mpi/abi.h"

enum call_form { BLOCKING, NONBLOCKING, PERSISTENT };

struct name {
    const char *text;
    mpi_function *ours;
    int (*serve)(struct name *name, uintptr_t *words);
    int detail; /* for `serve` */
    enum call_form form;
    bool large; /* it ends in _c. The name without that is two earlier. */

    mpi_function *_Atomic next;
    bool next_is_profiler, is_absent;
};

/* The function that `name` hides. NULL if the library lacks it. */
mpi_function *pass_find(struct name *name);

int pass_on(struct name *name, const uintptr_t *words);

/* Whether a call with this return address is the library's own, or comes back from a profiler that we have called. */
bool pass_is_inner(const void *caller);

/* What this thread's collectives get. By default that is the engine if it has been put before the whole process. */
enum route { ROUTE_DEFAULT, ROUTE_ENGINE, ROUTE_LIBRARY };

/* Returns the earlier one. With ROUTE_ENGINE, the caller takes errors from errors_reported, and no handler does. */
enum route pass_route(enum route route);

extern bool pass_serves_all;

/* Whether the engine is to serve this thread's collectives. It starts the engine if need be. */
bool pass_serves(void);

/* Reports the thread's error, and returns its code. */
int pass_error(mpi_handle comm);
