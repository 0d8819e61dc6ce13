#include "engine/setup.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/hot.h"
#include "core/survey.h"
#include "core/words.h"
#include "engine/choice.h"
#include "node/arena.h"
#include "os/machine.h"
#include "os/process.h"
#include "os/xpmem.h"
#include "transport/library.h"
#include "transport/step.h"

_Atomic int setup_pending_duplicates;

struct ticket {
    uint64_t nonce, seal; /* the second follows from the first, which tells a ticket from another call's data */
    uint64_t kernel, host, pid_namespace;
    uint64_t rules[2]; /* the hashes of its own, and of those that it received last */
    uint64_t network;
    struct place place;
    struct address address;
    uint32_t rules_bytes, cpus;
    int cache_group, ranks_per_node;
    uint8_t mechanisms, posted;
    bool complains, has_python, threads, has_gpus, duplicating;
};

struct setup {
    struct communicator *communicator;
    struct context *context;
    const struct exchange *exchange;
    struct machine machine;
    struct rules *own, *received;
    struct ticket *tickets; /* by rank, then this rank's as it is sent, and then a byte for each of those */
};

static bool allgather_by_library(struct context *context, const void *mine, void *all, size_t bytes) {
    return LIBRARY_CALL(context, ALLGATHER, mine, bytes, mpi.is.byte, all, bytes, mpi.is.byte);
}

static const struct exchange by_library = {allgather_by_library, library_bcast};

/* It is read again along with the settings. */
static bool read_machine(const struct rules *rules, struct machine *machine) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct machine known;
    static uint64_t read_with[2];
    static bool has_gpus;
    pthread_mutex_lock(&lock);
    if (read_with[0] != rules->hash && read_with[1] != rules->hash) {
        machine_read(&known);
        has_gpus = known.other_gpus || mpi_takes_gpu_memory();
        read_with[1] = read_with[0];
        read_with[0] = rules->hash;
    }
    *machine = known;
    bool answer = has_gpus;
    pthread_mutex_unlock(&lock);
    return answer;
}

static void write_ticket(struct setup *setup, struct ticket *ticket) {
    struct communicator *communicator = setup->communicator;
    struct context *context = setup->context;
    const struct rules *own = setup->own;
    const struct machine *machine = &setup->machine;
    bool has_gpus = read_machine(own, &setup->machine);
    if (context->size > 1) {
        context_take_area(context, (int)least((size_t)context->size, NODE_RANKS));
        network_offer(&communicator->access);
    }
    if (context->mine && own->settings.mechanisms >> BY_XPMEM & 1 && !xpmem_load())
        arena_process()->xpmem_segid = xpmem_segid();
    const struct network *network = communicator->access.network;
    uint64_t nonce = hash_add(now_ns(), context->place.token + machine->host);
    *ticket = (struct ticket){nonce,
                              hash_add(nonce, 1),
                              machine->kernel,
                              machine->host,
                              machine->pid_namespace,
                              {own->hash, setup->received ? setup->received->hash : 0},
                              network ? network->id : 0,
                              context->place,
                              {network ? network->rank : 0, communicator->access.tag},
                              (uint32_t)(own->words - own->text),
                              machine->cpus,
                              machine->cache_group,
                              context->status.comm ? own->settings.ranks_per_node : 0,
                              (uint8_t)own->settings.mechanisms,
                              (uint8_t)communicator->posted,
                              own->complaint,
                              choice_asker,
                              mpi.threads,
                              has_gpus,
                              setup_pending_duplicates > 0};
    context->status.settings = own->settings;
    context->status.crowded = machine->local_ranks > machine->cores;
}

/* The library's nonblocking collectives match by their order alone, so a wrong order shows here. */
static bool exchange_tickets(struct setup *setup) {
    struct context *context = setup->context;
    const struct ticket *own = &setup->tickets[context->size];
    if (context->size == 1)
        *setup->tickets = *own;
    else if (!setup->exchange->allgather(context, own, setup->tickets, sizeof *own))
        return false;
    for (const struct ticket *ticket = setup->tickets; ticket < own; ticket++)
        if (ticket->seal != hash_add(ticket->nonce, 1) || ticket->posted != own->posted)
            return context_fail(context, FAULT_ORDER, -1, 0);
    if (context->survey)
        survey_agree(context->survey);
    return true;
}

/* The rules of `speaker`, as a reference. NULL after a failure. */
static struct rules *share_rules(struct setup *setup, int speaker) {
    struct context *context = setup->context;
    uint64_t hash = setup->tickets[speaker].rules[0];
    struct rules *rules = setup->own->hash == hash ? setup->own : setup->received;
    bool lacking = false;
    for (const struct ticket *ticket = setup->tickets; ticket < setup->tickets + context->size; ticket++)
        lacking |= ticket->rules[0] != hash && ticket->rules[1] != hash;
    if (!lacking) {
        rules->holders++;
        return rules;
    }
    size_t bytes = setup->tickets[speaker].rules_bytes;
    char *text = calloc(bytes + 1, 1);
    if (text && context->rank == speaker)
        memcpy(text, setup->own->text, bytes);
    if (text && !setup->exchange->bcast(context, text, bytes, speaker))
        return NULL; /* the library may still write there */
    if ((rules = text ? rules_parse(text) : NULL))
        rules_note_received(rules);
    else
        context_fail(context, FAULT_MEMORY, -1, 0);
    free(text);
    return rules;
}

/* Each run of `limit` ranks of a host is a node. The ranks of a host on which some rank has no area stay apart. */
static bool find_nodes(struct setup *setup) {
    struct context *context = setup->context;
    const struct ticket *tickets = setup->tickets;
    size_t room = 2 * (size_t)context->size;
    int limit = tickets->ranks_per_node && tickets->ranks_per_node < NODE_RANKS ? tickets->ranks_per_node : NODE_RANKS;
    struct host {
        uint64_t id;
        int count, node;
        bool lacks_area;
    } *hosts = calloc(room, sizeof *hosts), *host;
    for (int pass = 0; hosts && pass < 2; pass++) {
        for (int k = 0; k < context->size; k++) {
            for (host = &hosts[tickets[k].host % room]; host->id && host->id != (tickets[k].host | 1);)
                host = &hosts[(size_t)(host + 1 - hosts) % room];
            context->dealt |= pass == 0 && host->id && tickets[k - 1].host != tickets[k].host;
            host->id = tickets[k].host | 1;
            host->lacks_area |= !tickets[k].place.token;
            if (pass && (host->lacks_area || host->count++ % limit == 0))
                host->node = k;
            context->node_of[k] = host->node;
        }
    }
    free(hosts);
    return hosts || context_fail(context, FAULT_MEMORY, -1, 0);
}

/* Ranks that are bound apart have more cores together than each may see of its launcher's. */
static void read_tickets(struct setup *setup) {
    struct communicator *communicator = setup->communicator;
    struct context *context = setup->context;
    const struct ticket *own = &setup->tickets[context->size];
    const struct machine *machine = &setup->machine;
    int rivals = 0, on_same_cpus = 0;
    communicator->has_python = communicator->threads = context->watches_processes = true;
    for (const struct ticket *ticket = setup->tickets; ticket < own; ticket++) {
        communicator->has_python &= ticket->has_python;
        communicator->threads &= ticket->threads;
        communicator->has_gpus |= ticket->has_gpus;
        rivals += ticket->kernel == own->kernel;
        on_same_cpus += ticket->kernel == own->kernel && ticket->cpus == own->cpus;
        if (context->node_of[ticket - setup->tickets] == context->node_of[context->rank])
            context->watches_processes &= own->pid_namespace && ticket->pid_namespace == own->pid_namespace;
    }
    size_t cores = most((size_t)machine->cores, (size_t)(rivals * machine->cpu_count / on_same_cpus));
    context->status.crowded = on_same_cpus > machine->cpu_count ||
                              most((size_t)rivals, (size_t)machine->local_ranks) > least(cores, (size_t)machine->quota);
}

static const struct place *place_of(const void *tickets, int rank, int *cache_group) {
    const struct ticket *ticket = (const struct ticket *)tickets + rank;
    *cache_group = ticket->cache_group;
    return &ticket->place;
}

enum { ATTACHED = 1 << TRANSPORTS };

/* Each member posts whether it has reached all areas, and by which mechanisms it reaches the next member. One that
 * hasn't can't read the others' verdicts, and needn't: they all go without a segment then. */
static bool probe_members(struct context *context, unsigned wanted, bool anew, unsigned *verdict) {
    if (*verdict)
        *verdict = ATTACHED | peer_probe(context->members[step_ahead(context, 1)].peer, wanted, anew);
    *context->mine->slots[++context->step % SLOTS].near = (char)*verdict;
    step_post(context);
    if (*verdict && !step_await_all(context))
        return false;
    for (int k = 0; *verdict & ATTACHED && k < context->member_count; k++)
        *verdict &= (unsigned char)*context->areas[k]->slots[context->step % SLOTS].near;
    return true;
}

static bool join_members(struct setup *setup, unsigned *mechanisms) {
    struct context *context = setup->context;
    unsigned verdict = context_attach(context, place_of, setup->tickets) ? ATTACHED : 0;
    unsigned wanted = setup->tickets->mechanisms &
                      (1u << BY_XPMEM | (context->watches_processes ? 1u << BY_CMA | 1u << BY_MAPPED : 0));
    if (context->mine && !probe_members(context, wanted, false, &verdict))
        return false;
    if (context->mine && verdict & ATTACHED && wanted & ~verdict & 1u << BY_CMA && setup->machine.may_admit) {
        for (int k = 1; k < context->member_count; k++)
            process_admit(context->members[step_ahead(context, k)].peer->process->pid);
        if (!step_barrier(context) || !probe_members(context, wanted, true, &verdict))
            return false;
    }
    *mechanisms = verdict & ATTACHED ? verdict & ~ATTACHED : 0;
    if (context->mine && !(verdict & ATTACHED))
        context_detach(context, true);
    return true;
}

/* A node whose members haven't all reached each other falls apart, and the other nodes have to hear of that. */
static bool settle_nodes(struct setup *setup) {
    struct context *context = setup->context;
    int *node_of = context->node_of, nodes = 0;
    bool *whole = (bool *)(setup->tickets + context->size + 1);
    for (int k = 0; k < context->size; k++)
        nodes += node_of[k] == k;
    whole[context->size] = *whole = context->areas;
    if (nodes > 1 && nodes < context->size && !setup->exchange->allgather(context, whole + context->size, whole, 1))
        return false;
    for (int k = 0; nodes < context->size && k < context->size; k++)
        node_of[k] = whole[node_of[k]] ? node_of[k] : k;
    return !context_spans_nodes(context) || (context->nodes = nodes_from(node_of, context->size)) ||
           context_fail(context, FAULT_MEMORY, -1, 0);
}

static bool join_network(struct setup *setup) {
    struct communicator *communicator = setup->communicator;
    struct context *context = setup->context;
    const struct ticket *tickets = setup->tickets;
    bool shared = tickets->network, duplicating = false;
    for (int k = 0; k < context->size; k++) {
        shared &= tickets[k].network == tickets->network;
        duplicating |= tickets[k].duplicating;
    }
    if (!shared && duplicating) { /* Open MPI can't make a communicator beside a pending duplicate */
        communicator->standing = STANDING_LIBRARY;
        return true;
    }
    if (!shared && !network_create(&communicator->access, context, tickets->nonce | 1))
        return false;
    if (!(context->addresses = malloc((size_t)context->size * sizeof *context->addresses)))
        return context_fail(context, FAULT_MEMORY, -1, 0);
    for (int k = 0; k < context->size; k++)
        context->addresses[k] = (struct address){shared ? tickets[k].address.rank : k, tickets[k].address.tag};
    context->network = communicator->access.network->comm;
    return true;
}

/* All ranks leave the set-up together, and nobody has attached an area. */
static bool refuse(struct setup *setup, int speaker) {
    struct rules *rules = share_rules(setup, speaker);
    if (rules) {
        context_detach(setup->context, false);
        network_release(&setup->communicator->access, true);
        error_set(rules->complaint, "%s", strchr(rules->text, ' ') + 1);
    }
    rules_release(rules);
    return false;
}

static bool connect_ranks(struct setup *setup) {
    struct communicator *communicator = setup->communicator;
    struct context *context = setup->context;
    unsigned mechanisms;
    write_ticket(setup, &setup->tickets[context->size]);
    if (!exchange_tickets(setup))
        return false;
    for (int k = 0; k < context->size; k++)
        if (setup->tickets[k].complains)
            return refuse(setup, k);
    if (!find_nodes(setup))
        return false;
    read_tickets(setup);
    if (!join_members(setup, &mechanisms) || !settle_nodes(setup) || !(communicator->rules = share_rules(setup, 0)))
        return false;
    context->status.settings = communicator->rules->settings;
    context->status.settings.mechanisms = mechanisms;
    if (!context_spans_nodes(context))
        return network_release(&communicator->access, true), true;
    return context->status.comm
               ? join_network(setup)
               : error_set(ERROR_OTHER, "without an MPI launcher, all ranks must be able to share memory, "
                                        "and these can't");
}

/* The library's nonblocking form lets the wait warn, time out and be interrupted. But Open MPI mixes it up with those
 * of a pending MPI_Comm_idup. */
HOT bool setup_run(struct communicator *communicator, const struct exchange *exchange) {
    struct context *context = &communicator->context;
    struct survey survey = {.posted = communicator->posted};
    wait_hooks.unlock();
    struct setup setup = {communicator,
                          context,
                          exchange ? exchange : &by_library,
                          .own = rules_own(context->rank == 0),
                          .received = rules_last_received(),
                          .tickets = malloc(((size_t)context->size + 1) * (sizeof(struct ticket) + 1))};
    mpi_free_due();
    context->survey = exchange ? NULL : &survey;
    context->nonblocking = !communicator->duplicating;
    bool done = setup.own && setup.tickets ? connect_ranks(&setup) : context_fail(context, FAULT_MEMORY, -1, 0);
    context->nonblocking = false;
    struct failure *failure = &context->status.failure;
    if (failure->fault == FAULT_LIBRARY && !communicator->rules) /* the exchange has met another call's messages */
        failure->fault = FAULT_ORDER;
    if (failure->fault)
        words_for_failure(context);
    else
        free(setup.tickets); /* otherwise the library may still write there */
    if (context->survey)
        survey_end(context, !failure->fault);
    if ((done || failure->fault) && communicator->standing == STANDING_NEW)
        communicator->standing = STANDING_READY;
    rules_release(setup.own);
    rules_release(setup.received);
    return done;
}

/* A split, unlike a duplicate, doesn't copy the user's attributes. */
bool setup_duplicate(struct communicator *communicator) {
    struct status *status = &communicator->context.status;
    return status->own_comm || !status->comm ||
           mpi_succeeded(mpi.Comm_split(status->comm, 0, communicator->context.rank, &status->own_comm));
}
