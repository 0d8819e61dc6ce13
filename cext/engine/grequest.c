#include "engine/grequest.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/hot.h"
#include "engine/communicator.h"
#include "mpi/errors.h"

/* The library and the request both hold it: MPICH lets go at MPI_Request_free, also of a request that is in flight. */
struct grequest {
    mpi_handle handle;
    struct error *error;
    struct communicator *communicator; /* referenced, if there is an error */
    int code;
    _Atomic int holders;
    struct grequest *next;
};

_Atomic int grequest_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct grequest *_Atomic unmatched_ones;
static _Thread_local mpi_handle *catcher;

HOT mpi_handle *grequests_catch(mpi_handle *place) {
    mpi_handle *before = catcher;
    catcher = place;
    return before;
}

static int query(void *state, mpi_status *status) {
    const struct grequest *grequest = state;
    mpi.Status_set_elements(status, mpi.is.byte, 0);
    mpi.Status_set_cancelled(status, 0);
    if (!grequest->error || !catcher)
        return grequest->code;
    mpi_handle comm = grequest->communicator->context.status.comm;
    *error_latest() = *grequest->error;
    *catcher = comm ? comm : mpi.is.comm_self;
    return 0;
}

static int release(void *state) {
    struct grequest *grequest = state;
    if (--grequest->holders == 0) {
        if (grequest->communicator)
            communicator_unreference(grequest->communicator);
        free(grequest->error);
        free(grequest);
        grequest_count--;
    }
    return 0;
}

static int cancel(void *state, int complete) {
    (void)state, (void)complete;
    return 0;
}

struct grequest *grequest_start(mpi_handle *handle) {
    struct grequest *grequest = malloc(sizeof *grequest);
    if (!grequest)
        return error_set(ERROR_MEMORY, "out of memory"), NULL;
    *grequest = (struct grequest){.holders = 2};
    if (!mpi_succeeded(mpi.Grequest_start(query, release, cancel, grequest, &grequest->handle)))
        return free(grequest), NULL;
    *handle = grequest->handle;
    grequest_count++;
    return grequest;
}

static void complete(struct grequest *grequest) {
    if (mpi.running) {
        grequest->code = grequest->error ? errors_make_code(grequest->error) : 0;
        mpi.Grequest_complete(grequest->handle);
    }
    release(grequest);
}

void grequest_fail_on(struct grequest *grequest, struct communicator *communicator) {
    communicator_reference(grequest->communicator = communicator);
}

void grequest_finish(struct grequest *grequest, struct error *error, bool unmatched) {
    grequest->error = error;
    if (!unmatched) {
        complete(grequest);
        return;
    }
    pthread_mutex_lock(&lock);
    grequest->next = unmatched_ones;
    unmatched_ones = grequest;
    pthread_mutex_unlock(&lock);
}

bool grequests_are_unmatched(void) { return unmatched_ones; }

static struct grequest *find(mpi_handle handle, bool takes) {
    struct grequest *before = NULL, *found = unmatched_ones;
    for (; found && found->handle != handle; found = found->next)
        before = found;
    if (found && takes && before)
        before->next = found->next;
    else if (found && takes)
        unmatched_ones = found->next;
    return found;
}

void grequests_fail_unmatched(const void *handles, int count, bool any) {
    pthread_mutex_lock(&lock);
    for (int k = 0; any && k < count; k++)
        if (mpi_handle_at(handles, (size_t)k) != mpi.is.null_request && !find(mpi_handle_at(handles, (size_t)k), false))
            count = 0;
    for (int k = 0; k < count; k++) {
        struct grequest *found = find(mpi_handle_at(handles, (size_t)k), true);
        if (found)
            complete(found);
    }
    pthread_mutex_unlock(&lock);
}
