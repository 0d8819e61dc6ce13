#include "engine/persistent.h"

#include <string.h>

#include <math.h>

#include "base/error.h"
#include "base/hot.h"
#include "engine/setup.h"

enum { BUCKET_BITS = 8 };

_Atomic int persistent_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct persistent *buckets[1 << BUCKET_BITS];

/* With the lock. */
static struct persistent **link_to(mpi_handle handle) {
    struct persistent **link = &buckets[handle * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    return link;
}

HOT struct persistent *persistent_find(mpi_handle handle) {
    if (!persistent_count)
        return NULL;
    pthread_mutex_lock(&lock);
    struct persistent *found = *link_to(handle);
    pthread_mutex_unlock(&lock);
    return found;
}

static void destroy(struct persistent *persistent) {
    arguments_close(&persistent->posted.prepared);
    collective_forget(&persistent->posted);
    if (persistent->own)
        communicator_release(persistent->own);
    free(persistent);
}

static bool set_up(struct persistent *persistent, const struct communicator *parent) {
    const struct context *context = &parent->context;
    struct communicator *own = persistent->own = communicator_create(context->rank, context->size);
    if (!own || !neighbors_of(own->context.status.comm = context->status.comm, context->rank, &own->neighbors))
        return false;
    own->context.status.name = "a persistent request";
    own->duplicating = parent->duplicating;
    return setup_run(own, NULL);
}

bool persistent_create(struct communicator *parent, size_t room, struct persistent **made) {
    enum outcome outcome = collective_enter(parent);
    *made = NULL;
    if (outcome != OUTCOME_DONE)
        return outcome == OUTCOME_PASSED;
    bool serves = parent->threads && !parent->has_gpus && parent->context.size > 1;
    struct persistent *persistent = serves ? calloc(1, sizeof *persistent + room * sizeof *persistent->room) : NULL;
    bool well = !serves || (persistent ? set_up(persistent, parent) : error_set(ERROR_MEMORY, "out of memory"));
    communicator_exit(parent);
    if (well)
        *made = persistent;
    else if (persistent)
        destroy(persistent);
    return well;
}

void persistent_keep(struct persistent *persistent, mpi_handle handle, bool valid) {
    struct prepared *prepared = &persistent->posted.prepared;
    struct context *context = &persistent->own->context;
    if (!valid || arguments_prepare(prepared, context->rank, context->size) != FIT ||
        !collective_is_queued(persistent->own, &prepared->question, true))
        return destroy(persistent);
    context->status.comm = 0; /* the program may free that first */
    arguments_for_each_type(&prepared->arguments, context->size, datatype_hold);
    persistent->handle = handle;
    pthread_mutex_lock(&lock);
    *link_to(handle) = persistent;
    persistent_count++;
    pthread_mutex_unlock(&lock);
}

/* In `follows`, once the call has ended. */
#define ENDED ((struct grequest *)1)

static void tell(struct persistent *persistent, struct grequest *grequest) {
    struct posted *posted = &persistent->posted;
    struct error *error = posted->error;
    posted->error = NULL;
    if (error)
        grequest_fail_on(grequest, persistent->own);
    grequest_finish(grequest, error, posted->unmatched);
}

HOT static void on_end(struct posted *posted) {
    struct persistent *persistent = (struct persistent *)((char *)posted - offsetof(struct persistent, posted));
    struct grequest *grequest = atomic_exchange(&persistent->follows, ENDED);
    if (grequest)
        tell(persistent, grequest);
}

HOT bool persistent_start(struct persistent *persistent) {
    struct posted *posted = &persistent->posted;
    struct prepared *prepared = &posted->prepared;
    if (persistent->active)
        return error_set(ERROR_VALUE, "a persistent request was started again before it was complete");
    collective_forget(posted);
    memset(posted, 0, offsetof(struct posted, prepared));
    posted->finished = on_end;
    atomic_store_explicit(&persistent->follows, NULL, memory_order_relaxed);
    if (prepared->sets_aside || prepared->own_first) { /* such a call leaves its regions changed */
        arguments_close(prepared);
        if (arguments_prepare(prepared, persistent->own->context.rank, persistent->own->context.size) != FIT)
            return false;
    }
    return persistent->active = collective_post(persistent->own, posted, NULL) == OUTCOME_DONE;
}

static bool has_ended(void *persistent, const struct waiter *waiter) {
    return (void)waiter, ((struct persistent *)persistent)->follows == ENDED;
}

HOT void persistent_wait(struct persistent *persistent) {
    if (!persistent->stand_in &&
        requests_wait(has_ended, persistent, &persistent->own->context.status, INFINITY) == WAIT_OVER)
        persistent->active = persistent->posted.error;
}

bool persistent_expose(struct persistent *persistent) {
    struct grequest *grequest = persistent->stand_in ? NULL : grequest_start(&persistent->stand_in);
    if (grequest && !atomic_compare_exchange_strong(&persistent->follows, &(struct grequest *){NULL}, grequest))
        tell(persistent, grequest);
    return persistent->stand_in;
}

void persistent_free(struct persistent *persistent) {
    mpi_status status;
    pthread_mutex_lock(&lock);
    *link_to(persistent->handle) = persistent->next;
    persistent_count--;
    pthread_mutex_unlock(&lock);
    if (persistent->active)
        requests_wait(has_ended, persistent, NULL, INFINITY);
    if (persistent->stand_in) {
        grequests_fail_unmatched(&persistent->stand_in, 1, false);
        mpi.Wait(&persistent->stand_in, &status);
    }
    arguments_for_each_type(&persistent->posted.prepared.arguments, persistent->own->context.size, datatype_release);
    destroy(persistent);
}
