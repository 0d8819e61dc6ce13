#include "engine/persistent.h"

#include <string.h>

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

/* A call that packs leaves its regions changed, so they are laid out anew. */
HOT bool persistent_start(struct persistent *persistent) {
    struct posted *posted = &persistent->posted;
    if (persistent->active)
        return error_set(ERROR_VALUE, "a persistent request was started again before it was complete");
    arguments_close(&posted->prepared);
    collective_forget(posted);
    memset(posted, 0, offsetof(struct posted, prepared));
    return arguments_prepare(&posted->prepared, persistent->own->context.rank, persistent->own->context.size) == FIT &&
           collective_post(persistent->own, posted, &persistent->active) == OUTCOME_DONE;
}

void persistent_free(struct persistent *persistent) {
    mpi_status status;
    pthread_mutex_lock(&lock);
    *link_to(persistent->handle) = persistent->next;
    persistent_count--;
    pthread_mutex_unlock(&lock);
    if (persistent->active && queue_drain(&persistent->own->queue, NULL))
        mpi.Wait(&persistent->active, &status);
    arguments_for_each_type(&persistent->posted.prepared.arguments, persistent->own->context.size, datatype_release);
    destroy(persistent);
}
