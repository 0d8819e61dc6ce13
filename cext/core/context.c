#include "core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/copy.h"
#include "base/hot.h"
#include "os/process.h"

enum { KEPT_SCRATCH = 32 << 20 };

pthread_mutex_t context_closing = PTHREAD_MUTEX_INITIALIZER;

static void clear(struct context *context) {
    *context = (struct context){.rank = context->rank,
                                .size = context->size,
                                .member_count = 1,
                                .group_count = 1,
                                .status = {.awaited = -1, .waited_ns = (uint64_t *)(context + 1)},
                                .owner = context->owner};
    context->member_of = (int *)(context->status.waited_ns + context->size + 1);
    context->node_of = context->member_of + context->size;
    for (int k = 0; k < context->size; k++) {
        context->member_of[k] = -1;
        context->node_of[k] = k;
    }
}

/* Not by calloc, which in glibc passes by the thread's cache. */
HOT struct context *context_create(int rank, int size) {
    struct context *context = malloc(sizeof *context + ((size_t)size + 1) * (sizeof(uint64_t) + 2 * sizeof(int)));
    if (context) {
        context->rank = rank;
        context->size = size;
        context->owner = NULL;
        clear(context);
        memset(context->status.waited_ns, 0, ((size_t)size + 1) * sizeof(uint64_t));
    }
    return context;
}

struct status *context_status(struct context *context) { return &context->status; }

static int most_members(const struct context *context) {
    return context->size < context->node->count ? context->size : context->node->count;
}

static void start_steps(struct context *context, uint64_t step) {
    struct area *area = context->mine;
    memset(area, 0, offsetof(struct area, slots));
    for (int k = 0; k < SLOTS; k++) {
        atomic_store_explicit(&area->slots[k].step, step, memory_order_relaxed);
        atomic_store_explicit(&area->on_device[k], step, memory_order_relaxed);
    }
    for (int k = 0; k < most_members(context); k++) {
        context->members[k] = (struct member){.sent = (uint32_t)step, .taken = (uint32_t)step};
        atomic_store_explicit(&area->mailboxes[k].sent, (uint32_t)step, memory_order_relaxed);
        atomic_store_explicit(&area->mailboxes[k].taken, (uint32_t)step, memory_order_relaxed);
    }
    atomic_store_explicit(&area->wavering, step, memory_order_release);
    context->step = context->known = context->committed = step;
    context->outbox_step[0] = context->outbox_step[1] = step - 1;
}

/* The first half of joining a node. Returns what the other ranks need for context_attach, or 0 if there is no memory.
 * From here on they can see a failure of this rank. */
HOT uint32_t context_take_area(struct context *context, struct node *node) {
    context->node = node;
    size_t count = (size_t)most_members(context);
    if (count == 1)
        return 1;
    /* The tables of areas, sources and bulk buffers follow the members. */
    if (!node->peers || !(context->members = malloc(count * (sizeof(struct member) + 3 * sizeof(void *)))) ||
        !(context->mine = arena_take(&node->arena, area_bytes((int)count)))) {
        context_drop_area(context);
        return 0;
    }
    start_steps(context, node_first_step);
    return 1 + (uint32_t)(((char *)context->mine - node_arena(node, node->me)) / GRAIN);
}

/* `peers` members have seen the area. */
HOT static void give_back_area(struct context *context, int peers) {
    if (context->mine && context->node->pid == process_id())
        arena_give_back(&context->node->arena, context->mine, area_bytes(most_members(context)), context->own_bulk,
                        peers);
    free(context->members);
    context->members = NULL;
    context->areas = NULL;
    context->mine = NULL;
}

/* Undoes context_take_area, if no rank goes on to attach. */
void context_drop_area(struct context *context) {
    give_back_area(context, 0);
    context->node = NULL;
}

static void form_groups(struct context *context) {
    int leader_of[NODE_RANKS], groups = 0;
    memset(leader_of, -1, sizeof leader_of);
    for (int k = 0; k < context->member_count; k++) {
        int group = context->members[k].peer->process->cache_group;
        if (group < 0 || group >= NODE_RANKS)
            return;
        if (leader_of[group] < 0) {
            leader_of[group] = k;
            groups++;
        }
        context->members[k].leader = leader_of[group];
    }
    if (groups <= context->member_count / 2)
        context->group_count = groups;
}

HOT struct area *context_area_of(const struct context *context, int peer, uint32_t area) {
    size_t offset = (size_t)(area - 1) * GRAIN;
    bool fits = offset + area_bytes(most_members(context)) <= context->node->arena_bytes;
    return fits ? (struct area *)(node_arena(context->node, peer) + offset) : NULL;
}

static bool add_member(struct context *context, int rank, int peer, uint32_t area) {
    struct node *node = context->node;
    int k = context->member_count;
    if (k == most_members(context) || !(context->areas[k] = context_area_of(context, peer, area)))
        return context_fail(context, FAULT_CORRUPT, rank, 0);
    context->members[k].rank = rank;
    context->members[k].peer = &node->peers[peer];
    context->members[k].arena = node_arena(node, peer);
    context->member_of[rank] = context->member_count++;
    return true;
}

/* The second half. For each rank, `ranks` has its rank in the node's set-up, and `areas` what it got in the first. */
HOT bool context_attach(struct context *context, const int *ranks, const uint32_t *areas) {
    struct node *node = context->node;
    int members = 0;
    context->status.rules = node->rules;
    for (int k = 0; k < context->size; k++) {
        if (ranks[k] < 0 || ranks[k] >= node->size)
            return context_fail(context, FAULT_CORRUPT, k, 0);
        context->node_of[k] = node->node_of[ranks[k]];
        members += node->peer_of[ranks[k]] >= 0;
    }
    if (members == 1) {
        give_back_area(context, 0);
        return true;
    }
    context->areas = (struct area **)(context->members + most_members(context));
    context->sources = (const char **)(context->areas + members);
    context->member_count = 0;
    for (int k = 0; k < context->size; k++)
        if (node->peer_of[ranks[k]] >= 0 && !add_member(context, k, node->peer_of[ranks[k]], areas[k]))
            return false;
    context->me = context->member_of[context->rank];
    context->tray_bytes = TRAYS_BYTES / (size_t)(members - 1) / LINE * LINE;
    if (members >= GROUPS_FROM)
        form_groups(context);
    return true;
}

HOT void context_list_nodes(struct context *context, int *node_of) {
    memcpy(node_of, context->node_of, (size_t)context->size * sizeof(int));
}

struct bulk *context_own_bulk(struct context *context) {
    if (!context->own_bulk && !context->lacks_bulk)
        context->lacks_bulk = !(context->own_bulk = arena_take(&context->node->arena, sizeof(struct bulk)));
    return context->own_bulk;
}

/* Lists the members that haven't arrived at the current call, and returns their number. */
int context_absent(struct context *context, int *ranks) {
    int count = 0;
    for (int k = 0; context->areas && k < context->member_count; k++)
        if (k != context->me && !area_posted(context->areas[k], context->first_step))
            ranks[count++] = context->members[k].rank;
    return count;
}

void context_leave(struct context *context) {
    if (context->mine && context->node->pid == process_id()) /* a forked child doesn't speak for its parent */
        atomic_store_explicit(&context->mine->left, 1, memory_order_release);
}

static void free_scratch(struct scratch *scratch) {
    free(scratch->start);
    *scratch = (struct scratch){NULL, 0};
}

static void free_memory(struct context *context) {
    /* After a failure, messages from other nodes may still be on their way into the scratch memory. */
    for (int k = 0; k < SCRATCHES && !(context->status.failure.fault && context_spans_nodes(context)); k++)
        if (context->scratch[k].start)
            free_scratch(&context->scratch[k]);
    free(context->lessons);
}

HOT void context_close(struct context *context) {
    bool attached = context->areas && context->node->pid == process_id();
    for (int k = 0; attached && k < context->member_count; k++)
        if (k != context->me)
            prefetch_to_write(&context->areas[k]->released);
    struct status status = context->status;
    free_memory(context);
    context_leave(context);
    if (attached)
        pthread_mutex_lock(&context_closing);
    for (int k = 0; attached && k < context->member_count; k++)
        if (k != context->me)
            atomic_fetch_add_explicit(&context->areas[k]->released, 1, memory_order_release);
    /* If this rank gave up halfway, there is no telling who has attached, and the area is never used again. */
    give_back_area(context, attached ? context->member_count - 1 : NODE_RANKS);
    clear(context);
    if (attached)
        pthread_mutex_unlock(&context_closing);
    if (status.failure.fault)
        context->status = status;
}

HOT void context_destroy(struct context *context) {
    if (context->node)
        context_close(context);
    else
        free_memory(context);
    free(context);
}

void *context_scratch(struct context *context, int which, size_t bytes) {
    struct scratch *scratch = &context->scratch[which];
    if (scratch->start && scratch->bytes >= bytes)
        return scratch->start;
    free_scratch(scratch);
    bytes = round_up(bytes + 1, 4096);
    if ((scratch->start = aligned_alloc(4096, bytes)))
        scratch->bytes = bytes;
    else
        context_fail(context, FAULT_MEMORY, -1, ENOMEM);
    return scratch->start;
}

void context_trim(struct context *context) {
    for (int k = 0; k < SCRATCHES; k++)
        if (context->scratch[k].bytes > KEPT_SCRATCH)
            free_scratch(&context->scratch[k]);
}
