#include "engine/connect.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/hot.h"
#include "core/wait.h"
#include "engine/rendezvous.h"
#include "transport/library.h"

struct card {
    uint64_t node;   /* its id, or 0 if this rank can't use it */
    uint64_t ticket; /* tells this communicator from others of the same ranks */
    int rank;        /* in the node's set-up */
    uint32_t area;
};

enum phase { PHASE_NEW, PHASE_CARDS, PHASE_MEETING, PHASE_OVER };

struct exchange {
    enum phase phase;
    int outcome;
    mpi_handle request;
    struct node *offered;
    int *ranks; /* context_attach's two lists follow the cards */
    uint32_t *areas;
    struct card own, cards[];
};

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

/* A hash of the variables that make up the settings or locate a table, in any order. */
uint64_t connect_settings(void) {
    uint64_t sum = 0;
    for (char **entry = environ; entry && *entry; entry++) {
        const char *text = *entry;
        uint64_t hash = 0;
        if ((*text == 'A' && starts_with(text, "ACOLL_")) || (*text == 'H' && starts_with(text, "HOME=")) ||
            (*text == 'X' && starts_with(text, "XDG_CONFIG_HOME=")))
            for (; *text; text++)
                hash = hash_add(hash, (unsigned char)*text);
        sum += hash;
    }
    return sum;
}

/* What tells one version of a file from the next; 0 if there is no such file. */
uint64_t connect_file(const char *path) {
    struct stat file;
    if (!*path || stat(path, &file))
        return 0;
    uint64_t facts[] = {file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_mtim.tv_sec,
                        (uint64_t)file.st_mtim.tv_nsec},
             hash = 0;
    for (size_t k = 0; k < sizeof facts / sizeof *facts; k++)
        hash = hash_add(hash, facts[k]);
    return hash;
}

/* Lets later communicators use the node that this one has set up. `policy` is the sum of rank 0's settings and of its
 * two tables' files, which may be "". False if there is no memory. */
bool connect_allow(struct context *context, uint64_t own_settings, uint64_t policy, const char *given,
                   const char *saved) {
    struct node *node = context->node;
    node_place_in_world(node, context->status.comm);
    node->own_settings = own_settings;
    node->policy = policy;
    return (node->tables[0] = strdup(given)) && (node->tables[1] = strdup(saved));
}

/* The saved table is written by another job, so a look from the last millisecond is as good as a new one. A system call
 * is a large part of this whole set-up. */
static uint64_t saved_table(struct node *node) {
    uint64_t now = now_ns();
    if (now - node->looked_at > 1000000) {
        node->saved = connect_file(node->tables[1]);
        node->looked_at = now;
    }
    return node->saved;
}

/* Reading every variable is a large part too. glibc neither changes nor frees the text of one, so its address will do.
 */
static uint64_t current_settings(struct node *node) {
#ifdef __GLIBC__
    uint64_t addresses = 1;
    for (char **entry = environ; entry && *entry; entry++)
        addresses += (uint64_t)(uintptr_t)*entry * (uintptr_t)*entry;
    if (addresses != node->environment)
        node->settings = connect_settings();
    node->environment = addresses;
    return node->settings;
#else
    return (void)node, connect_settings();
#endif
}

/* A rank whose variables have changed may have a bad one to report. */
static bool is_current(const struct context *context, struct node *node) {
    uint64_t settings = current_settings(node);
    return settings == node->own_settings &&
           (context->rank || settings + connect_file(node->tables[0]) + saved_table(node) == node->policy);
}

HOT bool connect_prepare(struct context *context, mpi_handle comm, struct node *node, bool nonblocking) {
    size_t each = sizeof(struct card) + sizeof(int) + sizeof(uint32_t);
    struct exchange *exchange = malloc(sizeof *exchange + (size_t)context->size * each);
    if (!(context->exchange = exchange))
        return context_fail(context, FAULT_MEMORY, -1, 0);
    context->status.comm = comm;
    *exchange = (struct exchange){.offered = node && node->peers ? node : NULL};
    memset(exchange->cards, 0, (size_t)context->size * each);
    exchange->ranks = (int *)(exchange->cards + context->size);
    exchange->areas = (uint32_t *)(exchange->ranks + context->size);
    if (node && !(nonblocking && node->count < node->size) && is_current(context, node) &&
        (exchange->own.area = context_take_area(context, node))) {
        exchange->own.node = node->id;
        exchange->own.rank = node->rank;
        context->status.rules.crowded = node->rules.crowded;
    }
    return true;
}

/* Ranks that wait at a rendezvous see that this one won't come. */
static void enter_phase(struct exchange *exchange, enum phase phase) {
    const struct node *node = exchange->offered;
    int change = (phase == PHASE_CARDS) - (exchange->phase == PHASE_CARDS);
    if (node && change)
        node->peers[node->me].process->invitation.exchanges += change;
    exchange->phase = phase;
}

bool connect_post(struct context *context) {
    struct exchange *exchange = context->exchange;
    exchange->own.ticket = hash_add(now_ns(), (uintptr_t)context) | 1;
    enter_phase(exchange, PHASE_CARDS);
    return library_succeeded(context, mpi.Iallgather(&exchange->own, sizeof exchange->own, mpi.is.byte, exchange->cards,
                                                     sizeof exchange->own, mpi.is.byte, context->status.comm,
                                                     &exchange->request));
}

static int read_cards(struct context *context, struct exchange *exchange) {
    for (int k = 0; k < context->size; k++) {
        if (!exchange->own.node || exchange->cards[k].node != exchange->own.node) {
            context_drop_area(context);
            return CONNECTION_LACKS_NODE;
        }
        exchange->ranks[k] = exchange->cards[k].rank;
        exchange->areas[k] = exchange->cards[k].area;
    }
    if (!context_attach(context, exchange->ranks, exchange->areas))
        return CONNECTION_FAILED;
    if (!context_spans_nodes(context))
        return CONNECTION_MADE;
    /* The split that follows can't time out, and a rank that gave up still seemed present the first time. */
    exchange->request = 0;
    return library_succeeded(context, mpi.Ibarrier(context->status.comm, &exchange->request)) ? CONNECTION_PENDING
                                                                                              : CONNECTION_FAILED;
}

/* A split, unlike a duplicate, doesn't copy the user's attributes. */
static int make_network(struct context *context) {
    int code = mpi.Comm_split(context->status.comm, 0, context->rank, &context->status.network);
    return library_succeeded(context, code) ? CONNECTION_MADE : CONNECTION_FAILED;
}

/* Tests the exchange once, and returns an `enum connection`. */
int connect_advance(struct context *context) {
    struct exchange *exchange = context->exchange;
    mpi_status status;
    int done;
    if (exchange->phase == PHASE_OVER)
        return exchange->outcome;
    if (!library_succeeded(context, mpi.Test(&exchange->request, &done, &status)))
        return CONNECTION_FAILED;
    if (!done)
        return CONNECTION_PENDING;
    exchange->outcome = exchange->phase == PHASE_CARDS ? read_cards(context, exchange) : make_network(context);
    enter_phase(exchange, exchange->outcome == CONNECTION_PENDING ? PHASE_MEETING : PHASE_OVER);
    return exchange->outcome;
}

HOT int connect_briefly(struct context *context, bool undivided) {
    struct exchange *exchange = context->exchange;
    bool met = undivided && context->mine && rendezvous(context, exchange->own.area, exchange->ranks, exchange->areas);
    if (met || !connect_post(context)) {
        enter_phase(exchange, PHASE_OVER);
        bool made = met && context_attach(context, exchange->ranks, exchange->areas);
        return exchange->outcome = made ? CONNECTION_MADE : CONNECTION_FAILED;
    }
    struct waiter waiter = {.polls_mpi = true};
    bool crowded = context->status.rules.crowded || !context->node;
    uint64_t started = now_ns(), waited = 0;
    int outcome;
    for (; (outcome = connect_advance(context)) == CONNECTION_PENDING && waited < LOOK_EVERY;
         waited = now_ns() - started)
        wait_pause(&waiter, crowded, waited);
    return outcome;
}

/* Another rank's is 0 until the cards have arrived. */
uint64_t connect_ticket(struct context *context, int rank) {
    const struct exchange *exchange = context->exchange;
    return rank == context->rank            ? exchange->own.ticket
           : exchange->phase == PHASE_CARDS ? 0
                                            : exchange->cards[rank].ticket;
}

/* The library may still write to the cards of an exchange that was given up. */
HOT void connect_finish(struct context *context) {
    struct exchange *exchange = context->exchange;
    context->exchange = NULL;
    if (exchange && exchange->phase == PHASE_OVER)
        free(exchange);
    else if (exchange)
        enter_phase(exchange, PHASE_OVER);
}
