/* alltoallv and alltoallw. The sender decides how each block travels, and says so in a note to
 * its receiver: a short block is in the note, a long one is lent, and the rest go by channel. */
#include "collectives/linear.h"
#include "collectives/pairs.h"

enum { NOTE_BYTES = 32 << 10, LEND_FROM = 8 << 10, KERNEL_RUN_FROM = 4 << 10 };

struct note {
    uint64_t sends, expects;
    uint16_t way, takes_less;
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

_Static_assert(sizeof(struct note) <= LINE, "an outbox has a line or more for each peer");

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
    note->way = fits ? WAY_IN_NOTE : WAY_BY_CHANNEL;
    if (may_lend && !block->pieces && (!fits || block->bytes >= LEND_FROM) &&
        layout_span(&block->layout, block->bytes, &low, &high)) {
        struct loan loan = remote_lend(context, block->start + low, (size_t)(high - low));
        if (worth_lending(loan, block, fits)) {
            note->way = WAY_LENT;
            note->loan = loan;
            note->first_run = (uint64_t)-low;
            note->layout = block->layout;
        }
    }
    if (note->way == WAY_IN_NOTE) {
        struct cursor cursor;
        cursor_start(&cursor, block);
        cursor_hand_over((char *)note + offsetof(struct note, data), &cursor, block->bytes,
                         context->copying.streams_to_peers);
    }
}

static bool read_lent(struct context *context, int peer, const struct note *posted, const struct region *block,
                      size_t bytes, bool stream) {
    struct note note = *posted;    /* what is checked is what is used */
    struct region filled = *block; /* a copy goes by `bytes`, and stops there */
    struct borrowed theirs;
    ptrdiff_t low, high;
    filled.bytes = bytes;
    if (!layout_span(&note.layout, bytes, &low, &high) || note.first_run != -(uint64_t)low)
        return context_fail(context, FAULT_CORRUPT, peer, 0);
    return remote_borrow(context, peer, note.loan, (size_t)high - (size_t)low, &theirs) &&
           remote_copy(context, &theirs, note.first_run, &note.layout, &filled, false, stream);
}

struct notes {
    size_t room; /* of a note */
    struct transfers transfers;
    bool lends, closes, stream;
};

static bool post_notes(struct context *context, const struct call *call, bool may_lend, struct notes *exchange) {
    char *notes = step_begin(context, OUTBOX_BYTES, true);
    if (!notes)
        return false;
    for (int k = 1; k < context->size; k++) {
        int peer = step_ahead(context, k);
        struct note *note = (struct note *)(notes + (size_t)(k - 1) * exchange->room);
        note->expects = call->receives[peer].bytes;
        note->takes_less = call->takes_less;
        write_note(context, note, exchange->room, &call->sends[peer], may_lend);
        exchange->lends |= note->way == WAY_LENT;
        if (note->way == WAY_BY_CHANNEL)
            transfers_add(&exchange->transfers, peer, true, call->sends[peer], note->sends);
    }
    for (int k = 1; k < context->size; k++)
        ((struct note *)(notes + (size_t)(k - 1) * exchange->room))->lends_any = exchange->lends;
    step_post(context);
    return true;
}

static bool read_note(struct context *context, const struct call *call, int distance, struct notes *exchange) {
    int peer = step_ahead(context, distance), me = context->me;
    const struct region *block = &call->receives[peer];
    if (!step_await(context, peer))
        return false;
    const struct note *note =
        (const void *)(step_data(context, peer) + (size_t)(context->size - 1 - distance) * exchange->room);
    size_t bytes = note->sends;
    if (!call_accepts(call, bytes, block->bytes))
        return context_fail_pair(context, peer, bytes, me, block->bytes);
    if (note->expects < call->sends[peer].bytes || (note->expects > call->sends[peer].bytes && !note->takes_less))
        return context_fail_pair(context, me, call->sends[peer].bytes, peer, note->expects);
    exchange->closes |= note->lends_any != 0;
    if (note->way == WAY_LENT)
        return read_lent(context, peer, note, block, bytes, exchange->stream);
    if (note->way == WAY_BY_CHANNEL)
        transfers_add(&exchange->transfers, peer, false, *block, bytes);
    else if (bytes <= exchange->room - offsetof(struct note, data))
        region_unpack_some(block, (const char *)note + offsetof(struct note, data), bytes);
    else
        return context_fail(context, FAULT_CORRUPT, peer, 0);
    return true;
}

static bool exchange_notes(struct context *context, const struct call *call, bool may_lend) {
    struct notes exchange = {.room = quotient(OUTBOX_BYTES, (size_t)(context->size - 1)) / 64 * 64};
    exchange.stream = context->copying.streams_output;
    if (!transfers_open(context, &exchange.transfers) || !post_notes(context, call, may_lend, &exchange))
        return false;
    for (int k = 1; k < context->size; k++)
        if (!read_note(context, call, k, &exchange))
            return false;
    step_complete(context);
    if (!transfers_run(context, &exchange.transfers))
        return false;
    if ((exchange.closes || exchange.lends) && !step_signal(context))
        return false;
    region_copy(&call->receives[context->me], &call->sends[context->me], exchange.stream);
    return !exchange.lends || step_await_all(context);
}

static bool by_segment(struct context *context, const struct call *call) {
    return exchange_notes(context, call, false);
}
static bool by_loans(struct context *context, const struct call *call) { return exchange_notes(context, call, true); }

static bool by_library(struct context *context, const struct call *call) {
    size_t limit = library_pair_limit(context);
    struct v_side out, in;
    if (!library_describe(context, call, limit, &out, &in))
        return false;
    /* Other ranks may have passed the program's own call to the library, so this is the same function. */
    uintptr_t type = call->collective == ALLTOALLW ? library_byte_types(context) : mpi.is.byte;
    if (!type || !LIBRARY_CALL(context, call->collective, out.start, out.counts, out.offsets, type, in.start, in.counts,
                               in.offsets, type))
        return false;
    library_unpack(context, call, &in);
    if (!out.counts[context->rank])
        linear_keep_own(context, call);
    return linear_move(context, call, limit);
}

const struct forms alltoallv_forms = {by_segment, by_loans, by_library};
const struct forms alltoallw_forms = {by_segment, by_loans, by_library};
