#include "interpose/pass.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hot.h"
#include "engine/lifetime.h"
#include "mpi/errors.h"

bool pass_serves_all;
static _Thread_local enum route route;
static _Thread_local bool in_profiler;
static _Atomic bool has_profiler;

static bool is_in_library(const void *address) { return (uintptr_t)address - mpi.code < mpi.code_bytes; }

mpi_function *pass_find(struct name *name) {
    char real[64];
    if (name->next || name->is_absent)
        return name->next;
    snprintf(real, sizeof real, "P%s", name->text + (*name->text == 'P'));
    mpi_obstacle();                                    /* which finds where the library lies */
    if (name->form == PERSISTENT && !mpi_symbol(real)) /* as Open MPI 4 has them */
        snprintf(real, sizeof real, "PMPIX%s", strchr(name->text, '_'));
    void *own = mpi_symbol(real), *next = *name->text == 'P' && own ? NULL : dlsym(RTLD_NEXT, name->text);
    if ((name->next_is_profiler = next && !is_in_library(next)))
        has_profiler = true;
    name->is_absent = !next && !own && mpi.running;
    return name->next = (mpi_function *)(name->next_is_profiler || !own ? next : own);
}

HOT int pass_on(struct name *name, const uintptr_t *words) {
    mpi_function *next = name->next;
    if (!next && !(next = pass_find(name))) {
        fprintf(stderr, "acoll: %s was called, but no MPI library that is loaded has it\n", name->text);
        abort();
    }
    if (!name->next_is_profiler)
        return mpi_call(next, words);
    bool before = in_profiler;
    in_profiler = true;
    int code = mpi_call(next, words);
    in_profiler = before;
    return code;
}

HOT bool pass_is_inner(const void *caller) { return is_in_library(caller) || (has_profiler && in_profiler); }

HOT enum route pass_route(enum route wanted) {
    enum route before = route;
    route = wanted;
    return before;
}

HOT bool pass_serves(void) {
    return (route == ROUTE_DEFAULT ? pass_serves_all : route == ROUTE_ENGINE) &&
           (mpi.running || (!mpi_tolerates_faults() && engine_start()));
}

/* The usual handler aborts the job, and has room for only a part of the text, or none. */
int pass_error(mpi_handle comm) {
    *errors_reported() = *error_latest();
    if (route == ROUTE_ENGINE)
        return mpi.is.other_error;
    int code = errors_make_code(errors_reported());
    fprintf(stderr, "acoll: %s\n", errors_reported()->text);
    mpi.Comm_call_errhandler(comm, code);
    return code;
}
