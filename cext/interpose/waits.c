#include "interpose/waits.h"

#include <math.h>

#include "base/hot.h"
#include "engine/grequest.h"
#include "engine/request.h"

struct awaited {
    const void *handles;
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

HOT int waits_serve(struct name *name, uintptr_t *words) {
    if (name->detail == WAIT_FOR_NOTHING) {
        requests_drive();
    } else if (requests_in_flight() || grequests_are_unmatched()) {
        bool one = name->detail == WAIT_FOR_ONE;
        struct awaited awaited = {(void *)words[!one], one ? 1 : (int)words[0], name->detail == WAIT_FOR_ANY};
        if (awaited.handles)
            requests_wait(may_go_on, &awaited, NULL, INFINITY);
    }
    return pass_on(name, words);
}
