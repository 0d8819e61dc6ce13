#include "engine/communicator.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/hot.h"

#define HOLD ((uint64_t)1 << 32)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct communicator *open_ones;
static int attribute_key;
static _Atomic bool has_key;

/* Asking the library for the attribute would take a fifth of a short call. Writers have the lock. */
enum { CACHE_BITS = 10 };
static struct entry {
    _Atomic mpi_handle handle;
    struct communicator *_Atomic communicator;
} cache[1 << CACHE_BITS];

static struct entry *entry_for(mpi_handle handle) { return &cache[handle * 0x9e3779b97f4a7c15u >> (64 - CACHE_BITS)]; }

static void remember(mpi_handle handle, struct communicator *communicator) {
    struct entry *entry = entry_for(handle);
    pthread_mutex_lock(&lock);
    if (communicator || entry->handle == handle) {
        entry->handle = 0;
        entry->communicator = communicator;
        entry->handle = communicator ? handle : 0;
    }
    pthread_mutex_unlock(&lock);
}

static struct communicator *look_up(mpi_handle handle) {
    struct communicator *communicator;
    int found = 0;
    if (!has_key || !handle || handle == mpi.is.null_comm ||
        mpi.Comm_get_attr(handle, attribute_key, &communicator, &found) || !found)
        return NULL;
    remember(handle, communicator);
    return communicator;
}

HOT struct communicator *communicator_cached(mpi_handle handle) {
    const struct entry *entry = entry_for(handle);
    bool before = entry->handle == handle;
    struct communicator *communicator = entry->communicator;
    return before && entry->handle == handle && handle ? communicator : NULL;
}

HOT struct communicator *communicator_create(int rank, int size) {
    struct communicator *communicator = malloc(sizeof *communicator);
    if (communicator)
        memset(&communicator->queue, 0, sizeof *communicator - offsetof(struct communicator, queue));
    if (!communicator || !context_open(&communicator->context, rank, size)) {
        free(communicator);
        return error_set(ERROR_MEMORY, "out of memory"), NULL;
    }
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&communicator->turn, &recursive);
    communicator->uses = HOLD;
    communicator->references = 1;
    pthread_mutex_lock(&lock);
    if ((communicator->next = open_ones))
        open_ones->previous = communicator;
    open_ones = communicator;
    pthread_mutex_unlock(&lock);
    return communicator;
}

void communicator_reference(struct communicator *communicator) { communicator->references++; }

HOT void communicator_unreference(struct communicator *communicator) {
    if (--communicator->references)
        return;
    for (int k = 0; k < 2 * COLLECTIVES; k++)
        if (communicator->answers[k / COLLECTIVES][k % COLLECTIVES])
            free(communicator->answers[k / COLLECTIVES][k % COLLECTIVES]);
    free(communicator->neighbors);
    rules_release(communicator->rules);
    context_free(&communicator->context);
    free(communicator);
}

HOT static void close_communicator(struct communicator *communicator) {
    struct status *status = &communicator->context.status;
    communicator->uses = HOLD; /* whoever enters it now finds it freed */
    communicator->freed = true;
    pthread_mutex_lock(&lock);
    *(communicator->previous ? &communicator->previous->next : &open_ones) = communicator->next;
    if (communicator->next)
        communicator->next->previous = communicator->previous;
    pthread_mutex_unlock(&lock);
    if (mpi.running) { /* otherwise the process is about to end, or is a forked child */
        context_close(&communicator->context);
        network_release(&communicator->access, !status->failure.fault);
        if (status->own_comm)
            mpi_free_later(status->own_comm);
    }
    status->closed = true;
    communicator_unreference(communicator);
}

void communicator_hold(struct communicator *communicator) { communicator->uses += HOLD; }

HOT void communicator_release(struct communicator *communicator) {
    if (!(communicator->uses -= HOLD))
        close_communicator(communicator);
}

/* MPI calls this when the communicator is freed, which is at another time on each rank. Open MPI crashes if it goes
 * before the library's requests on it. MPICH calls this only after those, from within a wait and with its lock. */
HOT static int on_free(mpi_handle handle, int key, void *value, void *extra) {
    (void)key, (void)extra;
    struct communicator *communicator = value;
    while (mpi.frees_at_once && communicator->in_library && mpi.running && !queue_is_mine(&communicator->queue))
        queue_drain(&communicator->queue, &communicator->context.status);
    remember(handle & mpi.handle_mask, NULL);
    communicator->freed = true;
    communicator->context.status.comm = 0;
    communicator_release(communicator);
    return 0;
}

/* Runs of "count:label" for the ranks of COMM_WORLD, in a job of several programs: see acollpy/dropin/programs.py. */
static const char *_Atomic programs;

void communicator_set_programs(const char *labels) { programs = strdup(labels); }

static long program_of(const char *labels, long world_rank) {
    long label = 0;
    for (char *at = (char *)labels; world_rank >= 0 && *at; at += *at == ' ') {
        world_rank -= strtol(at, &at, 10);
        if (*at != ':')
            break;
        label = strtol(at + 1, &at, 10);
    }
    return label;
}

/* Compiled code can merge with another job unseen, so only the groups can tell. */
static bool runs_alike(mpi_handle handle, int size) {
    const char *labels = programs ? programs : getenv("_ACOLL_PROGRAMS");
    int *ranks = malloc((size_t)size * sizeof *ranks);
    bool alike = ranks && !mpi_world_ranks(handle, size, ranks);
    for (int k = 0; alike && k < size; k++)
        alike = ranks[k] >= 0 && (!labels || program_of(labels, ranks[k]) == program_of(labels, ranks[0]));
    free(ranks);
    return alike;
}

static struct communicator *attach(mpi_handle handle, bool as_mpi) {
    int between_groups, rank, size;
    if (!mpi_succeeded(mpi.Comm_test_inter(handle, &between_groups)) || !mpi_succeeded(mpi.Comm_size(handle, &size)) ||
        !mpi_succeeded(mpi.Comm_rank(handle, &rank)) ||
        !(has_key = has_key || mpi_succeeded(mpi.Comm_create_keyval(mpi_never_copy, on_free, &attribute_key, NULL))))
        return NULL;
    bool served = !between_groups && (!as_mpi || size == 1 || runs_alike(handle, size));
    struct communicator *communicator = served ? communicator_create(rank, size) : communicator_create(0, 1);
    if (!communicator)
        return NULL;
    communicator->standing = served ? STANDING_NEW : STANDING_LIBRARY;
    communicator->context.status.comm = handle;
    if ((served && !neighbors_of(handle, rank, &communicator->neighbors)) ||
        !mpi_succeeded(mpi.Comm_set_attr(handle, attribute_key, communicator)))
        return communicator_release(communicator), NULL;
    remember(handle, communicator);
    return communicator;
}

HOT struct communicator *communicator_of(mpi_handle handle, bool as_mpi) {
    static pthread_mutex_t attaching = PTHREAD_MUTEX_INITIALIZER;
    struct communicator *communicator = communicator_cached(handle);
    if (communicator)
        return communicator;
    pthread_mutex_lock(&attaching);
    if (!(communicator = look_up(handle)))
        communicator = attach(handle, as_mpi);
    pthread_mutex_unlock(&attaching);
    return communicator;
}

static bool enter_slowly(struct communicator *communicator) {
    communicator_hold(communicator); /* a signal handler may free it meanwhile */
    wait_hooks.unlock();
    bool entered = queue_drain(&communicator->queue, &communicator->context.status);
    if (entered && communicator->freed && !queue_is_mine(&communicator->queue))
        entered = error_set(ERROR_VALUE, "the communicator has been freed");
    if (entered && communicator->context.size == 1)
        pthread_mutex_lock(&communicator->turn);
    if (entered && (uint32_t)communicator->uses++ && communicator->context.size > 1) {
        communicator->uses--;
        entered = error_set(ERROR_OTHER, "another thread is in a collective on this communicator; give each thread its "
                                         "own, with comm.Dup()");
    }
    communicator_release(communicator);
    return entered;
}

HOT bool communicator_enter(struct communicator *communicator) {
    return (queue_is_empty(&communicator->queue) && communicator->context.size > 1 && !communicator->freed &&
            atomic_compare_exchange_strong(&communicator->uses, &(uint64_t){HOLD}, HOLD + 1)) ||
           enter_slowly(communicator);
}

HOT void communicator_exit(struct communicator *communicator) {
    if (communicator->context.has_long_scratch)
        context_trim(&communicator->context);
    if (communicator->context.size == 1)
        pthread_mutex_unlock(&communicator->turn);
    if (!--communicator->uses)
        close_communicator(communicator);
}

void communicator_leave_all(void) {
    pthread_mutex_lock(&lock);
    for (struct communicator *communicator = open_ones; communicator; communicator = communicator->next)
        context_leave(&communicator->context);
    pthread_mutex_unlock(&lock);
}

struct context *communicator_context(struct communicator *communicator) { return &communicator->context; }

bool communicator_is_busy(struct communicator *communicator) { return !queue_is_empty(&communicator->queue); }

const char *communicator_rules(struct communicator *communicator) {
    return communicator->rules ? communicator->rules->text : NULL;
}

/* With no call in flight. False if there is no memory. */
bool communicator_use_rules(struct communicator *communicator, const char *text) {
    struct rules *rules = rules_parse(text);
    if (rules) {
        rules_release(communicator->rules);
        communicator->rules = rules;
        communicator->epoch++;
    }
    return rules;
}
