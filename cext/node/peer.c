#include "node/peer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/stat.h>

#include "base/hot.h"
#include "node/arena.h"
#include "os/cma.h"
#include "os/xpmem.h"

struct attachment {
    struct attachment *next;
    struct segment *segment;
    size_t bytes;
    int id;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct peer *peers;

static struct attachment *attach(struct peer *peer, int id, uint64_t token) {
    struct attachment *found = peer->attachments;
    while (found && found->id != id)
        found = found->next;
    if (found || !(found = malloc(sizeof *found)))
        return found;
    *found = (struct attachment){.next = peer->attachments, .id = id};
    if ((found->segment = arena_attach(id, &found->bytes)) && found->bytes && found->segment->process.token == token)
        return peer->attachments = found;
    if (found->segment)
        shmdt(found->segment);
    free(found);
    return NULL;
}

/* A process that spawns jobs would otherwise keep the memory of all. */
static void forget_those_that_left(void) {
    for (struct peer **link = &peers, *peer; (peer = *link);) {
        if (peer->users || !peer->process->left) {
            link = &peer->next;
            continue;
        }
        window_close_all(peer);
        for (struct attachment *each; (each = peer->attachments); free(each)) {
            peer->attachments = each->next;
            shmdt(each->segment);
        }
        *link = peer->next;
        free(peer);
    }
}

static struct peer *add(const struct place *place) {
    struct peer *peer = malloc(sizeof *peer);
    forget_those_that_left();
    if (!peer)
        return NULL;
    *peer = PEER(NULL);
    if (!attach(peer, place->first_segment, place->token)) {
        free(peer);
        return NULL;
    }
    peer->process = &peer->attachments->segment->process;
    peer->token = place->token;
    peer->next = peers;
    return peers = peer;
}

static void *item(struct peer *peer, int id, int index, size_t bytes) {
    struct attachment *home = attach(peer, id, peer->token);
    return home && (size_t)index < home->bytes / bytes ? home->segment->items + (size_t)index * bytes : NULL;
}

HOT struct area *peer_acquire(const struct place *place, struct peer **found) {
    pthread_mutex_lock(&lock);
    struct peer *peer = peers;
    while (peer && peer->token != place->token)
        peer = peer->next;
    struct area *area = peer || (peer = add(place)) ? item(peer, place->segment, place->index, sizeof *area) : NULL;
    if (area)
        (*found = peer)->users++;
    pthread_mutex_unlock(&lock);
    return area;
}

struct stores *peer_stores(struct peer *peer, int id, int index) {
    pthread_mutex_lock(&lock);
    struct stores *stores = item(peer, id, index, sizeof *stores);
    pthread_mutex_unlock(&lock);
    return stores;
}

void peer_release(struct peer *peer) { peer->users--; }

/* By reading its token where it sees that itself. */
static bool works(struct peer *peer, int transport) {
    const struct process *process = peer->process;
    uint64_t token = ~process->token;
    char path[64];
    if (transport == BY_CMA) {
        /* A filter may allow reading and not writing. The token is written back only once it has proved the pid. */
        return !cma_copy_bytes(process->pid, &token, process->address, sizeof token, false) &&
               token == process->token &&
               !cma_copy_bytes(process->pid, &token, process->address + sizeof token, sizeof token, true);
    }
    if (transport == BY_XPMEM)
        return window_peek(peer, process->address, &token) && token == process->token;
    snprintf(path, sizeof path, "/proc/%d/exe", process->pid); /* which takes the same rights as its descriptors */
    return !stat(path, &(struct stat){0});
}

HOT unsigned peer_probe(struct peer *peer, unsigned mechanisms, bool anew) {
    if (xpmem_segid() == -1 || peer->process->xpmem_segid == -1) /* either may load it later */
        mechanisms &= ~(1u << BY_XPMEM);
    for (int transport = 0; transport < TRANSPORTS; transport++) {
        if ((mechanisms & ~(anew ? peer->working : peer->tried)) >> transport & 1) {
            peer->working |= (unsigned)works(peer, transport) << transport;
            peer->tried |= 1u << transport;
        }
    }
    return peer->working & mechanisms;
}
