#include "engine/rendezvous.h"

#include "base/copy.h"
#include "base/hash.h"
#include "base/hot.h"
#include "core/wait.h"
#include "os/mpi_abi.h"

/* An invitation's state: its number, whether it has been called off, and how many ranks are still to come. */
enum { MISSING = (1 << 15) - 1, CALLED_OFF = 1 << 15, NUMBER = 1 << 16 };

struct meeting {
    struct context *context;
    const int *ranks;
    uint64_t group, label;
    struct invitation *invitation;
    uint64_t state;
    struct area *host; /* rank 0's area; the mailboxes have the list of areas */
    struct waiter waiter;
};

static struct process *process_of(const struct meeting *meeting, int rank) {
    const struct node *node = meeting->context->node;
    return node->peers[node->peer_of[meeting->ranks[rank]]].process;
}

static bool is_open(uint64_t state) { return state & MISSING && !(state & CALLED_OFF); }

static bool is_same(uint64_t state, uint64_t other) { return state / NUMBER == other / NUMBER; }

/* One turn of a wait for the first `count` ranks. False if it should end. */
static bool keep_waiting(struct meeting *meeting, int count) {
    struct waiter *waiter = &meeting->waiter;
    bool crowded = meeting->context->status.rules.crowded;
    if (wait_spins(waiter, crowded))
        return true;
    for (int k = 0; k < count; k++)
        if (atomic_load_explicit(&process_of(meeting, k)->invitation.exchanges, memory_order_relaxed))
            return false;
    uint64_t now = now_ns();
    waiter->started = waiter->started ? waiter->started : now;
    wait_pause(waiter, crowded, now - waiter->started);
    /* Where ranks share cores, each needs a turn. */
    return now - waiter->started < LOOK_EVERY * (1 + (crowded ? (uint64_t)meeting->context->size / 8 : 0));
}

static void invite(struct meeting *meeting, uint32_t area) {
    struct invitation *invitation = meeting->invitation;
    meeting->host = meeting->context->mine;
    meeting->host->mailboxes[0].area = 0;
    meeting->state = (invitation->state / NUMBER + 1) * NUMBER + (uint64_t)meeting->context->size - 1;
    /* Stronger stores would each fetch the line back from the ranks that spin on it. */
    atomic_store_explicit(&invitation->group, meeting->group, memory_order_release);
    atomic_store_explicit(&invitation->label, meeting->label, memory_order_release);
    atomic_store_explicit(&invitation->area, area, memory_order_release);
    atomic_store_explicit(&invitation->state, meeting->state, memory_order_release);
}

/* Returns rank 0's area, or 0 if this rank isn't counted. */
static uint32_t accept_invitation(struct meeting *meeting, uint32_t area) {
    struct context *context = meeting->context;
    struct invitation *invitation = meeting->invitation;
    while (!is_open(meeting->state = invitation->state) || invitation->group != meeting->group)
        if (!keep_waiting(meeting, 1))
            return 0;
    /* What was read belongs together if the invitation is still open. */
    uint32_t hosts = invitation->area;
    uint64_t label = invitation->label, state = invitation->state;
    if (!is_open(state) || !is_same(state, meeting->state) || label != meeting->label ||
        !(meeting->host = context_area_of(context, context->node->peer_of[meeting->ranks[0]], hosts)))
        return 0;
    prefetch_to_write(invitation);
    meeting->host->mailboxes[context->rank].area = area;
    while (is_open(state) && is_same(state, meeting->state))
        if (atomic_compare_exchange_weak(&invitation->state, &state, state - 1))
            return hosts;
    return 0;
}

static bool all_come(struct meeting *meeting) {
    struct context *context = meeting->context;
    for (;;) {
        uint64_t state = meeting->invitation->state;
        if (!is_same(state, meeting->state)) /* rank 0 has gone on, and has left the outcome in its area */
            return meeting->host->mailboxes[0].area;
        if (!is_open(state))
            return !(state & CALLED_OFF);
        if (!keep_waiting(meeting, context->rank ? 0 : context->size))
            atomic_compare_exchange_strong(&meeting->invitation->state, &state, state | CALLED_OFF);
    }
}

static bool describe(struct meeting *meeting, int *ranks) {
    const struct context *context = meeting->context;
    if (context->size > context->node->count || !(meeting->label = mpi_comm_label(context->status.comm)) ||
        !node_find_ranks(context->node, context->status.comm, context->size, ranks))
        return false;
    for (int k = 0; k < context->size; k++) {
        if (context->node->peer_of[ranks[k]] < 0)
            return false;
        meeting->group = hash_add(meeting->group, (uint64_t)ranks[k]);
    }
    meeting->invitation = &process_of(meeting, 0)->invitation;
    return true;
}

HOT bool rendezvous(struct context *context, uint32_t area, int *ranks, uint32_t *areas) {
    struct meeting meeting = {.context = context, .ranks = ranks};
    if (!describe(&meeting, ranks))
        return false;
    if (context->rank == 0)
        invite(&meeting, area);
    if (!(areas[0] = context->rank ? accept_invitation(&meeting, area) : area) || !all_come(&meeting))
        return false;
    if (context->rank == 0)
        meeting.host->mailboxes[0].area = area;
    for (int k = 1; k < context->size; k++)
        areas[k] = meeting.host->mailboxes[k].area;
    return true;
}
