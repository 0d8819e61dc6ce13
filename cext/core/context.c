#include "core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/hot.h"
#include "core/survey.h"
#include "node/arena.h"
#include "os/process.h"

/* With fewer members, a second level costs more than it saves. */
enum { GROUPS_FROM = 16 };

uint64_t context_first_step;

/* Keeps context_detach away from a thread that looks at a context from outside its calls. */
static pthread_mutex_t detaching = PTHREAD_MUTEX_INITIALIZER;

HOT bool context_open(struct context *context, int rank, int size) {
    uint64_t *waited = malloc(((size_t)size + 1) * (sizeof(uint64_t) + 2 * sizeof(int)));
    if (!waited)
        return false;
    *context = (struct context){.rank = rank, .size = size, .member_count = 1, .group_count = 1};
    context->status = (struct status){.rank = rank, .size = size, .awaited = -1};
    context->status.waited_ns = memset(waited, 0, ((size_t)size + 1) * sizeof *waited);
    context->member_of = (int *)(waited + size + 1);
    context->node_of = context->member_of + size;
    for (int k = 0; k < size; k++) {
        context->member_of[k] = -1;
        context->node_of[k] = k;
    }
    return true;
}

struct status *context_status(struct context *context) { return &context->status; }

const int *context_nodes(struct context *context) { return context->node_of; }

HOT void context_take_area(struct context *context, int most_members) {
    struct area *area = context->mine = arena_take(&context->place);
    uint64_t step = context_first_step;
    if (!area)
        return;
    memset(area, 0, offsetof(struct area, slots));
    for (int k = 0; k < SLOTS; k++) {
        atomic_store_explicit(&area->slots[k].step, step, memory_order_relaxed);
        atomic_store_explicit(&area->on_device[k], step, memory_order_relaxed);
    }
    for (int k = 0; k < most_members; k++) {
        atomic_store_explicit(&area->mailboxes[k].sent, (uint32_t)step, memory_order_relaxed);
        atomic_store_explicit(&area->mailboxes[k].taken, (uint32_t)step, memory_order_relaxed);
    }
    atomic_store_explicit(&area->overdue, step, memory_order_release);
    context->step = context->known = context->committed = step;
    context->first_step = step + 1;
    context->outbox_step[0] = context->outbox_step[1] = step - 1;
}

/* Each member's `leader` has its cache group until then. */
static void form_groups(struct context *context) {
    int groups = 0, group_of[NODE_RANKS];
    for (int k = 0; k < context->member_count; k++) {
        int leader = 0;
        if ((group_of[k] = context->members[k].leader) < 0)
            return;
        while (group_of[leader] != group_of[k])
            leader++;
        groups += (context->members[k].leader = leader) == k;
    }
    if (groups <= context->member_count / 2)
        context->group_count = groups;
}

HOT bool context_attach(struct context *context, context_place *place_of, const void *source) {
    int node = context->node_of[context->rank], count = 0;
    for (int rank = node; rank < context->size; rank++)
        count += context->node_of[rank] == node;
    if (count == 1)
        return context_detach(context, false), true;
    /* The tables of areas, stores and sources follow the members. */
    if (!(context->members = malloc((size_t)count * (sizeof(struct member) + 3 * sizeof(void *)))))
        return false;
    struct area **areas = (struct area **)(context->members + count);
    uint32_t start = (uint32_t)context->step;
    context->member_count = 0;
    for (int rank = node, k; rank < context->size; rank++) {
        if (context->node_of[rank] != node)
            continue;
        struct member *member = &context->members[k = context->member_count];
        *member = (struct member){.rank = rank, .sent = start, .taken = start};
        const struct place *place = place_of(source, rank, &member->leader);
        member->index = place->index;
        if (!(areas[k] = rank == context->rank ? context->mine : peer_acquire(place, &member->peer)))
            return false;
        context->member_of[rank] = context->member_count++;
    }
    context->areas = areas;
    context->sources = (const char **)(areas + count);
    context->stores = memset(areas + 2 * count, 0, (size_t)count * sizeof(void *));
    context->me = context->member_of[context->rank];
    context->tray_bytes = TRAYS_BYTES / (size_t)(count - 1) / LINE * LINE;
    if (count >= GROUPS_FROM)
        form_groups(context);
    return true;
}

bool context_reach(struct context *context, int k) {
    const struct member *member = &context->members[k];
    int id = context->areas[k]->stores - 1;
    context->stores[k] =
        member->peer ? peer_stores(member->peer, id, member->index) : arena_stores(&context->place, &id);
    if (!context->stores[k])
        return context_fail(context, member->peer ? FAULT_SYSTEM : FAULT_MEMORY, member->rank, errno);
    if (!member->peer)
        context->mine->stores = 1 + id;
    return true;
}

HOT void context_detach(struct context *context, bool seen) {
    pthread_mutex_lock(&detaching);
    for (int k = 0; context->members && k < context->member_count; k++) {
        context->member_of[context->members[k].rank] = -1;
        if (context->areas && k != context->me)
            atomic_fetch_add_explicit(&context->areas[k]->released, 1, memory_order_release);
        if (context->members[k].peer)
            peer_release(context->members[k].peer);
    }
    /* If this rank hasn't attached all, there is no telling who will look at its area, which is never used again. */
    if (context->mine && (context->areas || !seen))
        arena_give_back(context->mine, &context->place, context->areas ? context->member_count - 1 : 0);
    free(context->members);
    context->members = NULL;
    context->areas = NULL;
    context->mine = NULL;
    context->me = 0;
    context->member_count = context->group_count = 1;
    pthread_mutex_unlock(&detaching);
}

int context_absent(struct context *context, int *ranks) {
    int count = context->survey ? survey_absent(context, ranks) : 0;
    for (int k = 0; context->areas && k < context->member_count; k++)
        if (context_misses(context, k))
            ranks[count++] = context->members[k].rank;
    if (!count && context->status.awaited >= 0)
        ranks[count++] = context->status.awaited;
    return count;
}

/* A member that has died or given up, or -1. Any thread may ask. */
int context_lost_rank(struct context *context) {
    int lost = -1;
    pthread_mutex_lock(&detaching);
    for (int k = 0; context->areas && k < context->member_count; k++) {
        const struct area *area = context->areas[k];
        if (k != context->me && (area->failed || (!area->left && context->watches_processes &&
                                                  process_is_gone(context->members[k].peer->process->pid))))
            lost = context->members[k].rank;
    }
    pthread_mutex_unlock(&detaching);
    return lost;
}

void context_leave(struct context *context) {
    if (context->mine && mpi.running) /* a forked child doesn't speak for its parent */
        atomic_store_explicit(&context->mine->left, 1, memory_order_release);
}

/* After a failure, messages from other nodes may still be on their way into the scratch memory. */
static void give_back_scratch(struct context *context, size_t beyond) {
    for (int k = 0; k < SCRATCHES && !(context->status.failure.fault && context_spans_nodes(context)); k++)
        if (context->scratch[k].bytes > beyond)
            scratch_give_back(&context->scratch[k]);
    context->has_long_scratch = false;
}

HOT void context_close(struct context *context) {
    give_back_scratch(context, 0);
    context_leave(context);
    if (context->mine)
        context_detach(context, true);
    free(context->trials);
    free(context->addresses);
    context->trials = NULL;
    context->addresses = NULL;
}

void context_free(struct context *context) {
    free(context->status.waited_ns);
    free(context->nodes);
    free(context->error);
}

void *context_scratch(struct context *context, int which, size_t bytes) {
    struct scratch *scratch = &context->scratch[which];
    if (scratch->start && scratch->bytes >= bytes)
        return scratch->start;
    scratch_give_back(scratch);
    if (!(*scratch = scratch_take(bytes)).start)
        context_fail(context, FAULT_MEMORY, -1, ENOMEM);
    context->has_long_scratch |= scratch->bytes > SHORT_SCRATCH;
    return scratch->start;
}

void context_trim(struct context *context) { give_back_scratch(context, SHORT_SCRATCH); }
