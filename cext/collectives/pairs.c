/* Only the two ranks of a pair know its size, so the sender decides how each block travels, and says so in a note to
 * its receiver: a short block is in the note, a long one is lent, and the rest go by channel. */
#include "collectives/pairs.h"

#include "transport/channel.h"
#include "base/copy.h"
#include "transport/remote.h"
#include "transport/step.h"

/* The kernel's copy costs a call, and a look-up of pages for each run. */
enum { NOTE_BYTES = 32 << 10, LEND_FROM = 8 << 10, KERNEL_RUN_FROM = 4 << 10, KERNEL_FROM = 32 << 10 };

enum way { IN_NOTE, LENT, BY_CHANNEL };

struct note {
    uint64_t sends, expects;
    uint32_t way;
    uint32_t lends_any; /* then every member takes part in a second step */
    union {
        char data[8];
        struct {
            struct loan loan;
            uint64_t first_run;
            struct layout layout;
        };
    };
};

_Static_assert(sizeof(struct note) * (NODE_RANKS - 1) <= OUTBOX_BYTES, "a note for every peer fits an outbox");

static bool worth_lending(struct loan loan, const struct region *block, bool fits) {
    if (loan.transport == BY_CMA)
        return block->layout.run >= KERNEL_RUN_FROM && (!fits || block->bytes > KERNEL_FROM);
    return loan.transport != BY_SEGMENT;
}

static void write_note(struct context *context, struct note *note, size_t room, const struct region *block,
                       bool may_lend) {
    bool fits = block->bytes <= least(NOTE_BYTES, room - offsetof(struct note, data));
    ptrdiff_t low, high;
    note->sends = block->bytes;
    note->way = fits ? IN_NOTE : BY_CHANNEL;
    if (may_lend && (!fits || block->bytes >= LEND_FROM) && layout_span(&block->layout, block->bytes, &low, &high)) {
        struct loan loan = remote_lend(context, block->start + low, (size_t)(high - low));
        if (worth_lending(loan, block, fits)) {
            note->way = LENT;
            note->loan = loan;
            note->first_run = (uint64_t)-low;
            note->layout = block->layout;
        }
    }
    if (note->way == IN_NOTE) {
        struct cursor cursor;
        cursor_start(&cursor, block);
        cursor_hand_over((char *)note + offsetof(struct note, data), &cursor, block->bytes);
    }
}

static bool read_lent(struct context *context, int peer, const struct note *posted, const struct region *block,
                      bool stream) {
    struct note note = *posted; /* what is checked is what is used */
    struct borrowed theirs;
    ptrdiff_t low, high;
    if (!layout_span(&note.layout, block->bytes, &low, &high) || note.first_run != -(uint64_t)low)
        return context_fail(context, FAULT_CORRUPT, peer, 0);
    return remote_borrow(context, peer, note.loan, (size_t)high - (size_t)low, &theirs) &&
           remote_read_region(context, &theirs, note.first_run, &note.layout, block, stream);
}

static void add(struct transfer **next, int rank, bool sending, const struct region *block) {
    *(*next)++ = (struct transfer){.rank = rank, .sending = sending, .bytes = block->bytes, .regions = block};
}

static struct transfer *room_for_transfers(struct context *context) {
    return context_scratch(context, SCRATCH_TRANSFERS, 2 * (size_t)context->size * sizeof(struct transfer));
}

struct exchange {
    size_t room; /* of a note */
    struct transfer *next;
    bool lends, closes, stream;
};

static bool post_notes(struct context *context, const struct call *call, bool may_lend, struct exchange *exchange) {
    char *notes = step_begin(context, OUTBOX_BYTES, true);
    if (!notes)
        return false;
    for (int k = 1; k < context->size; k++) {
        int peer = step_ahead(context, k);
        struct note *note = (struct note *)(notes + (size_t)(k - 1) * exchange->room);
        note->expects = call->receives[peer].bytes;
        write_note(context, note, exchange->room, &call->sends[peer], may_lend);
        exchange->lends |= note->way == LENT;
        if (note->way == BY_CHANNEL)
            add(&exchange->next, peer, true, &call->sends[peer]);
    }
    for (int k = 1; k < context->size; k++)
        ((struct note *)(notes + (size_t)(k - 1) * exchange->room))->lends_any = exchange->lends;
    step_post(context);
    return true;
}

static bool read_note(struct context *context, const struct call *call, int distance, struct exchange *exchange) {
    int peer = step_ahead(context, distance), me = context->me;
    const struct region *block = &call->receives[peer];
    const struct note *note =
        (const void *)(step_data(context, peer) + (size_t)(context->size - 1 - distance) * exchange->room);
    if (!step_await(context, peer))
        return false;
    if (note->sends != block->bytes)
        return context_fail_pair(context, peer, note->sends, me, block->bytes);
    if (note->expects != call->sends[peer].bytes)
        return context_fail_pair(context, me, call->sends[peer].bytes, peer, note->expects);
    exchange->closes |= note->lends_any != 0;
    if (note->way == LENT)
        return read_lent(context, peer, note, block, exchange->stream);
    if (note->way == BY_CHANNEL)
        add(&exchange->next, peer, false, block);
    else if (block->bytes <= exchange->room - offsetof(struct note, data))
        region_unpack(block, (const char *)note + offsetof(struct note, data));
    else
        return context_fail(context, FAULT_CORRUPT, peer, 0);
    return true;
}

bool pairs_exchange(struct context *context, const struct call *call, bool may_lend) {
    struct transfer *transfers = room_for_transfers(context);
    struct exchange exchange = {.room = OUTBOX_BYTES / (size_t)(context->size - 1) / 64 * 64, .next = transfers};
    size_t total = 0;
    for (int k = 0; k < context->size; k++)
        total += call->receives[k].bytes;
    exchange.stream = copy_should_stream(total);
    if (!transfers || !post_notes(context, call, may_lend, &exchange))
        return false;
    for (int k = 1; k < context->size; k++)
        if (!read_note(context, call, k, &exchange))
            return false;
    step_complete(context);
    if (exchange.next != transfers && !channel_exchange(context, transfers, (int)(exchange.next - transfers)))
        return false;
    if ((exchange.closes || exchange.lends) && !step_signal(context))
        return false;
    region_copy(&call->receives[context->me], &call->sends[context->me], exchange.stream);
    return !exchange.lends || step_await_all(context);
}

static uint64_t pair_hash(int sender, int receiver, size_t bytes) {
    uint64_t hash = ((uint64_t)sender << 32 | (uint32_t)receiver) * 0x9e3779b97f4a7c15u + bytes;
    hash = (hash ^ hash >> 31) * 0xc2b2ae3d27d4eb4fu;
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}

/* The receiver of a bad pair fails, and the others learn why while they wait for it. */
static bool find_bad_pair(struct context *context, const struct call *call) {
    uint64_t *sends = (uint64_t *)step_begin(context, (size_t)context->member_count * sizeof *sends, true);
    if (!sends)
        return false;
    for (int k = 0; k < context->member_count; k++)
        sends[k] = call->sends[context->members[k].rank].bytes;
    step_post(context);
    if (!step_await_all(context))
        return false;
    for (int k = 0; k < context->member_count; k++) {
        int peer = context->members[k].rank;
        uint64_t sent = ((const uint64_t *)step_data(context, k))[context->me];
        if (sent != call->receives[peer].bytes)
            return context_fail_pair(context, peer, sent, context->rank, call->receives[peer].bytes);
    }
    return step_barrier(context);
}

/* Each pair is added by its sender and taken away by its receiver, so the members' balances sum to 0. */
bool pairs_compare(struct context *context, const struct call *call) {
    uint64_t *balance = (uint64_t *)step_begin(context, sizeof *balance, true), sum = 0;
    if (!balance)
        return false;
    for (int k = 0; k < context->member_count; k++) {
        int me = context->rank, peer = context->members[k].rank;
        sum += pair_hash(me, peer, call->sends[peer].bytes) - pair_hash(peer, me, call->receives[peer].bytes);
    }
    *balance = sum;
    step_post(context);
    if (!step_await_all(context))
        return false;
    for (int k = 1; k < context->member_count; k++)
        sum += *(const uint64_t *)step_data(context, step_ahead(context, k));
    return !sum || find_bad_pair(context, call);
}

bool pairs_by_channels(struct context *context, const struct call *call, size_t beyond) {
    struct transfer *transfers = room_for_transfers(context), *next = transfers;
    for (int rank = 0; transfers && rank < context->size; rank++) {
        if (rank != context->rank && call->sends[rank].bytes > beyond)
            add(&next, rank, true, &call->sends[rank]);
        if (rank != context->rank && call->receives[rank].bytes > beyond)
            add(&next, rank, false, &call->receives[rank]);
    }
    return transfers && channel_exchange(context, transfers, (int)(next - transfers));
}
