#include "engine/network.h"

#include <stdlib.h>

#include "base/hot.h"
#include "transport/library.h"

/* Every library has tags up to 32767. A rank that has no pair left makes a network of its own. */
enum { PAIRS = 16384, NO_TAG = 0 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct network *kept;
static uint16_t returned[PAIRS];
static int returned_count, used = 1;

HOT void network_offer(struct access *access) {
    pthread_mutex_lock(&lock);
    if (atomic_exchange(&context_left_messages, false))
        kept = NULL; /* A peer that saw no failure uses its tags again. Freeing would let the library do the like. */
    access->tag = returned_count ? returned[--returned_count] : used < PAIRS ? 2 * used++ : NO_TAG;
    if ((access->network = access->tag == NO_TAG ? NULL : kept))
        kept->holders++;
    pthread_mutex_unlock(&lock);
}

static void drop(struct network *network) {
    pthread_mutex_lock(&lock);
    bool last = network && --network->holders == 0;
    pthread_mutex_unlock(&lock);
    if (last && mpi.running)
        mpi_free_later(network->comm);
    if (last)
        free(network);
}

/* The split can't time out, and a rank that has given up still seemed present in the exchange of tickets. */
bool network_create(struct access *access, struct context *context, uint64_t id) {
    struct network made = {id, 0, context->rank, context->size, 1}, *network = NULL, *replaced = NULL;
    if (!library_call(context, BARRIER, NULL, 0) ||
        !library_succeeded(context, mpi.Comm_split(context->status.comm, 0, context->rank, &made.comm)))
        return false;
    if (!(network = malloc(sizeof *network)))
        return context_fail(context, FAULT_MEMORY, -1, 0);
    *network = made;
    drop(access->network);
    access->network = network;
    pthread_mutex_lock(&lock);
    if (!kept || kept->size <= network->size) {
        replaced = kept;
        (kept = network)->holders++;
    }
    pthread_mutex_unlock(&lock);
    drop(replaced);
    return true;
}

HOT void network_release(struct access *access, bool is_quiet) {
    if (access->network)
        drop(access->network);
    pthread_mutex_lock(&lock);
    if (access->tag != NO_TAG && is_quiet)
        returned[returned_count++] = (uint16_t)access->tag;
    pthread_mutex_unlock(&lock);
    *access = (struct access){NULL, NO_TAG};
}
