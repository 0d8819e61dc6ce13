/* Ranks in one process, with no MPI. */
#pragma once
#include <pthread.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"
#include "engine/setup.h"

/* Each segment is mapped once, since TSan tells memory by its address. */
void *shmat(int id, const void *address, int flags) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        int id;
        void *start;
    } known[64], *each;
    pthread_mutex_lock(&lock);
    for (each = known; each->start && each->id != id; each++)
        CHECK(each < known + 63, "the segments");
    each->id = id;
    void *start = each->start = each->start ? each->start : (void *)syscall(SYS_shmat, id, address, flags);
    pthread_mutex_unlock(&lock);
    return start;
}

/* Runs the function on `size` threads, each with its own item. */
static void on_threads(void *(*function)(void *), void *items, size_t item_bytes, int size) {
    pthread_t threads[MOST_RANKS];
    for (int k = 0; k < size; k++)
        CHECK(!pthread_create(&threads[k], NULL, function, (char *)items + (size_t)k * item_bytes), "thread %d", k);
    for (int k = 0; k < size; k++)
        pthread_join(threads[k], NULL);
}

static pthread_barrier_t meeting;
static const void *offers[MOST_RANKS];

static bool allgather_offers(struct context *context, const void *mine, void *all, size_t bytes) {
    offers[context->rank] = mine;
    pthread_barrier_wait(&meeting);
    for (int k = 0; k < context->size; k++)
        memcpy((char *)all + (size_t)k * bytes, offers[k], bytes);
    pthread_barrier_wait(&meeting);
    return true;
}

/* All ranks have the same rules, so none are broadcast. */
static void *set_up(void *communicator) {
    CHECK(setup_run(*(struct communicator **)communicator, &(struct exchange){allgather_offers, NULL}), "%s",
          error_latest()->text);
    return NULL;
}

/* One communicator, as each of its ranks has it. They lend their buffers by these mechanisms. */
static void ranks_create(struct communicator **ranks, int size, unsigned mechanisms) {
    pthread_barrier_init(&meeting, NULL, (unsigned)size);
    for (int k = 0; k < size; k++)
        CHECK((ranks[k] = communicator_create(k, size)), "rank %d", k);
    on_threads(set_up, ranks, sizeof *ranks, size);
    pthread_barrier_destroy(&meeting);
    for (int k = 0; k < size; k++) {
        struct status *status = context_status(communicator_context(ranks[k]));
        status->settings = (struct settings){.timeout = 120, .mechanisms = mechanisms};
        status->crowded = true;
    }
}

/* Without MPI, a release leaves the context as it is. */
static void rank_free(struct communicator *rank) {
    context_close(communicator_context(rank));
    communicator_release(rank);
}
