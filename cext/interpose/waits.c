#include "interpose/waits.h"

#include <math.h>

#include "base/hot.h"
#include "engine/persistent.h"
#include "engine/setup.h"
#include "interpose/duplicates.h"

struct awaited {
    char *handles;
    int count;
    bool any;
};

/* Whether the library's own wait will do. A short call is over before the library has been asked. */
static bool may_go_on(void *argument, const struct waiter *waiter) {
    enum { UNASKED_TURNS = 8 };
    const struct awaited *awaited = argument;
    bool in_flight = requests_in_flight(), has_any = false;
    mpi_status status;
    if (grequests_are_unmatched())
        grequests_fail_unmatched(awaited->handles, awaited->count, awaited->any);
    if (!in_flight || (waiter->turns < UNASKED_TURNS && !waiter->started))
        return !in_flight;
    for (int k = 0, complete; k < awaited->count; k++) {
        mpi_handle handle = mpi_handle_at(awaited->handles, (size_t)k);
        if (handle == mpi.is.null_request)
            continue;
        if (mpi.Request_get_status(handle, &complete, &status))
            return true;
        if (awaited->any == (complete != 0))
            return complete;
        has_any = true;
    }
    return !awaited->any || !has_any;
}

/* A handle that is passed by value is the low part of its word. */
static struct awaited handles_in(const struct name *name, uintptr_t *words) {
    int on = name->detail & WAIT_ON;
    char *handles = on == WAIT_ON_VALUE ? (char *)words : (char *)words[on == WAIT_ON_ARRAY];
    return (struct awaited){handles,
                            !handles              ? 0
                            : on == WAIT_ON_ARRAY ? (int)words[0]
                                                  : 1,
                            (name->detail & WAIT_FOR) == WAIT_FOR_ANY};
}

static void *address_in(const struct awaited *awaited, int k) {
    return awaited->handles + (size_t)k * (size_t)mpi.is.handle_bytes;
}

static int drive_and_pass(struct name *name, uintptr_t *words) {
    mpi_handle failed, *outer = grequests_catch(&failed);
    if ((name->detail & WAIT_FOR) == WAIT_FOR_NOTHING) {
        requests_drive();
    } else if (requests_in_flight() || grequests_are_unmatched()) {
        struct awaited awaited = handles_in(name, words);
        requests_wait(may_go_on, &awaited, NULL, INFINITY);
    }
    failed = 0;
    int code = pass_on(name, words);
    grequests_catch(outer);
    return failed && !code ? pass_error(failed) : code;
}

/* Puts the stand-in in the place of each active persistent request, for the length of the call. An inactive one
 * becomes null: the library's own has never been started, and MPICH waits for such a one for ever. */
static int with_stand_ins(struct name *name, uintptr_t *words) {
    enum { FEW = 32 };
    struct awaited awaited = handles_in(name, words);
    struct persistent *few[FEW], **found = awaited.count > FEW ? malloc((size_t)awaited.count * sizeof *found) : few;
    if (!found)
        return error_set(ERROR_MEMORY, "out of memory"), pass_error(mpi.is.comm_self);
    bool well = true;
    for (int k = 0; k < awaited.count; k++) {
        struct persistent *own = found[k] = persistent_find(mpi_read_handle(address_in(&awaited, k)));
        if (own && own->active && (name->detail & WAIT_FOR) == WAIT_FOR_ALL)
            persistent_wait(own);
        if (own && own->active)
            well &= persistent_expose(own);
        if (own)
            mpi_write_handle(address_in(&awaited, k), own->stand_in ? own->stand_in : mpi.is.null_request);
    }
    int code = well ? drive_and_pass(name, words) : pass_error(mpi.is.comm_self);
    for (int k = 0; k < awaited.count; k++) {
        if (found[k] && found[k]->stand_in && mpi_read_handle(address_in(&awaited, k)) == mpi.is.null_request)
            found[k]->stand_in = found[k]->active = false;
        if (found[k])
            mpi_write_handle(address_in(&awaited, k), found[k]->handle);
    }
    if (found != few)
        free(found);
    return code;
}

static int beside_duplicates(struct name *name, uintptr_t *words) {
    struct awaited awaited = handles_in(name, words);
    mpi_handle *before = awaited.count > 0 ? malloc((size_t)awaited.count * sizeof *before) : NULL;
    for (int k = 0; before && k < awaited.count; k++) {
        mpi_handle handle = mpi_read_handle(address_in(&awaited, k));
        before[k] = duplicates_include(handle) ? handle : 0;
    }
    int code = with_stand_ins(name, words);
    for (int k = 0; before && k < awaited.count; k++)
        if (before[k] && mpi_read_handle(address_in(&awaited, k)) == mpi.is.null_request)
            duplicates_remove(before[k]);
    free(before);
    return code;
}

HOT int waits_serve(struct name *name, uintptr_t *words) {
    if ((name->detail & WAIT_FOR) == WAIT_FOR_NOTHING)
        wait_catch_up();
    if (!(grequest_count | persistent_count | setup_pending_duplicates) && !requests_in_flight())
        return pass_on(name, words);
    requests_note_wait();
    return (setup_pending_duplicates ? beside_duplicates
            : persistent_count       ? with_stand_ins
                                     : drive_and_pass)(name, words);
}

HOT int waits_probe(struct name *name, uintptr_t *words) {
    wait_catch_up();
    return pass_on(name, words);
}

HOT int waits_start(struct name *name, uintptr_t *words) {
    struct awaited awaited = handles_in(name, words);
    if (!persistent_count || awaited.count <= 0)
        return pass_on(name, words);
    int code = 0;
    for (int k = 0; !code && k < awaited.count; k++) {
        struct persistent *own = persistent_find(mpi_read_handle(address_in(&awaited, k)));
        words[0] = 1;
        words[name->detail == WAIT_ON_ARRAY] = (uintptr_t)address_in(&awaited, k);
        code = !own ? pass_on(name, words) : persistent_start(own) ? 0 : pass_error(mpi.is.comm_self);
    }
    return code;
}

int waits_free(struct name *name, uintptr_t *words) {
    struct persistent *own = persistent_count && *words ? persistent_find(mpi_read_handle((void *)*words)) : NULL;
    if (own)
        persistent_free(own);
    return pass_on(name, words);
}
