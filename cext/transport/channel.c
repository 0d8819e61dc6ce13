/* Every message goes in pieces, so no memory grows with it.
 *
 * A sender divides one of its two channel buffers among the round's messages to members, so no message waits for
 * another's receiver, and each has two pieces in flight. Rounds alternate between the buffers, so a sender needn't wait
 * for its last pieces to be taken. To other nodes, a piece is a message of the library's. */
#include "transport/channel.h"

#include "core/wait.h"
#include "os/fiber.h"
#include "transport/remote.h"
#include "transport/step.h"

enum { TAG_DATA, TAG_ASIDE };

/* Long enough for the gap between two not to count. */
enum { MESSAGE_BYTES = 2 << 20 };

struct round {
    struct context *context;
    struct transfer *transfers;
    int count, tag, buffer;
    bool framed, takes_less; /* with frames, a transfer's `left` counts one more than its bytes, until it is over */
    bool moved;
    int awaited, remote; /* a rank that is still needed; how many transfers with other nodes are left */
};

/* What starts a framed transfer to a member. To another node, the last message is the first that isn't full. */
struct frame {
    struct signature call;
    uint64_t bytes;
    struct loan loan;
};

_Static_assert(sizeof(struct frame) <= LINE / 2, "a piece has half a line or more");

static bool check_size(const struct round *round, const struct transfer *t, size_t sent) {
    return sent == t->bytes || (sent < t->bytes && round->takes_less) ||
           context_fail_pair(round->context, t->rank, sent, round->context->rank, t->bytes);
}

static int member_for(const struct round *round, const struct transfer *transfer) {
    return round->tag == TAG_ASIDE ? -1 : round->context->member_of[transfer->rank];
}

static bool contiguous(const struct transfer *transfer) {
    return transfer->regions->layout.depth == 0 && transfer->regions->bytes >= transfer->bytes;
}

static bool is_due(const struct round *round, const struct transfer *transfer) {
    return transfer->left && (transfer->behind < 0 || !round->transfers[transfer->behind].left);
}

static int start_message(struct round *round, struct transfer *t) {
    const struct context *context = round->context;
    const struct address *theirs = &context->addresses[t->rank], *own = &context->addresses[context->rank];
    char *start = t->packed ? t->packed : t->regions->start + (t->bytes + round->framed - t->left);
    int bytes = (int)least(t->left - round->framed, MESSAGE_BYTES);
    if (t->packed && t->sending)
        cursor_pack(start, &t->cursor, (size_t)bytes);
    t->in_flight = (size_t)bytes + 1;
    t->request = 0;
    return t->sending ? mpi.Isend(start, bytes, mpi.is.byte, theirs->rank, theirs->tag + round->tag, context->network,
                                  &t->request)
                      : mpi.Irecv(start, bytes, mpi.is.byte, theirs->rank, own->tag + round->tag, context->network,
                                  &t->request);
}

static int test_message(struct round *round, struct transfer *t) {
    mpi_status status;
    int done, bytes = (int)t->in_flight - 1, code = mpi.Test(&t->request, &done, &status);
    if (code || !done || (round->framed && !t->sending && (code = mpi.Get_count(&status, mpi.is.byte, &bytes))))
        return code;
    if (t->packed && !t->sending)
        cursor_unpack(&t->cursor, t->packed, (size_t)bytes);
    t->left -= (size_t)bytes;
    if (round->framed && bytes < MESSAGE_BYTES && check_size(round, t, t->bytes + 1 - t->left))
        t->left = 0;
    round->remote -= t->left == 0;
    round->moved = true;
    t->in_flight = 0;
    return 0;
}

/* Receives start first, so that messages find them, and all start before any is tested. */
static void poll_messages(void *argument) {
    struct round *round = argument;
    for (int phase = 0; phase < 3; phase++) {
        for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
            if (!is_due(round, t) || member_for(round, t) >= 0 || phase != (t->in_flight ? 2 : t->sending))
                continue;
            int code = t->in_flight ? test_message(round, t) : start_message(round, t);
            if (code)
                context_fail(round->context, FAULT_LIBRARY, t->rank, code);
            if (t->left)
                round->awaited = t->rank;
        }
    }
}

static bool start_remote(struct context *context, struct round *round) {
    size_t packed_bytes = 0;
    for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
        bool remote = t->left && member_for(round, t) < 0;
        round->remote += remote;
        t->room = packed_bytes;
        packed_bytes += remote && !contiguous(t) ? least(t->bytes, MESSAGE_BYTES) : 0;
    }
    if (round->remote && !context->network)
        return context_fail(context, FAULT_LIBRARY, -1, 0);
    if (round->remote && round->tag == TAG_DATA)
        context->transport = BY_MPI;
    char *packed = packed_bytes ? context_scratch(context, SCRATCH_MESSAGES, packed_bytes) : NULL;
    for (struct transfer *t = round->transfers; packed && t < round->transfers + round->count; t++)
        t->packed = contiguous(t) ? NULL : packed + t->room;
    return packed || !packed_bytes;
}

static uint32_t taken_by(const struct context *context, int member) {
    return atomic_load_explicit(&context->areas[member]->mailboxes[context->me].taken, memory_order_acquire);
}

static bool claim_buffer(struct context *context, int buffer) {
    for (int k = 0; k < context->member_count; k++) {
        struct member *member = &context->members[k];
        struct waiter waiter = {0};
        while (member->owes[buffer] && (int32_t)(taken_by(context, k) - member->owed[buffer]) < 0)
            if (!wait_turn(context, &waiter, member->rank))
                return false;
        member->owes[buffer] = false;
    }
    return true;
}

static bool start_local(struct context *context, struct round *round) {
    size_t sends = 0, room = 0;
    for (const struct transfer *t = round->transfers; t < round->transfers + round->count; t++)
        sends += t->left && t->sending && t->behind < 0 && member_for(round, t) >= 0;
    if (!sends)
        return true;
    size_t piece_bytes = CHANNEL_BYTES / sends / LINE * (LINE / 2);
    round->buffer = context->rounds++ & 1;
    for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
        if (t->left && t->sending && member_for(round, t) >= 0) {
            t->piece_bytes = piece_bytes;
            t->room = t->behind >= 0 ? round->transfers[t->behind].room : (size_t)round->buffer * CHANNEL_BYTES + room;
            room += t->behind >= 0 ? 0 : 2 * piece_bytes;
        }
    }
    return context_stores(context, context->me) && claim_buffer(context, round->buffer);
}

static void write_frame(struct context *context, struct transfer *transfer, char *room) {
    struct frame frame = {context->status.call, transfer->bytes, {.transport = BY_SEGMENT}};
    if (transfer->bytes > KERNEL_FROM && contiguous(transfer))
        frame.loan = remote_lend(context, transfer->regions->start, transfer->bytes);
    transfer->lent = frame.loan.transport != BY_SEGMENT;
    transfer->left = transfer->lent ? 1 : transfer->bytes;
    context->transport = (int)most((size_t)context->transport, frame.loan.transport);
    memcpy(room, &frame, sizeof frame);
}

/* A loan is over when its frame has been taken. */
static void send_pieces(struct context *context, struct round *round, struct transfer *transfer, int to) {
    struct member *member = &context->members[to];
    struct mailbox *mailbox = &context->mine->mailboxes[to];
    while (transfer->left && !transfer->lent && member->sent - taken_by(context, to) < 2) {
        uint32_t turn = member->sent & 1;
        size_t offset = transfer->room + turn * transfer->piece_bytes,
               head = round->framed && !transfer->begun ? sizeof(struct frame) : 0;
        char *room = context->stores[context->me]->channels + offset;
        if (head)
            write_frame(context, transfer, room);
        size_t bytes = transfer->lent ? 0 : least(transfer->left, transfer->piece_bytes - head);
        cursor_hand_over(room + head, &transfer->cursor, bytes, context->copying.streams_to_peers);
        mailbox->pieces[turn].offset = (uint32_t)offset;
        mailbox->pieces[turn].bytes = (uint32_t)bytes;
        atomic_store_explicit(&mailbox->sent, ++member->sent, memory_order_release);
        member->owed[round->buffer] = member->sent;
        member->owes[round->buffer] = transfer->begun = round->moved = true;
        transfer->left -= bytes;
    }
    if (transfer->lent && member->sent == taken_by(context, to))
        transfer->left = 0, round->moved = true;
}

static bool read_frame(struct context *context, const struct round *round, struct transfer *transfer, int from,
                       const char *room) {
    struct frame frame;
    struct borrowed theirs;
    memcpy(&frame, room, sizeof frame);
    if (memcmp(&frame.call, &context->status.call, sizeof frame.call) != 0)
        return context_fail_mismatch(context, transfer->rank, &frame.call);
    if (!check_size(round, transfer, transfer->left = frame.bytes) || frame.loan.transport == BY_SEGMENT)
        return !context->status.failure.fault;
    struct region filled = *transfer->regions; /* a copy goes by `bytes`, and stops there */
    filled.bytes = frame.bytes;
    transfer->left = 0;
    return remote_borrow(context, from, frame.loan, frame.bytes, &theirs) &&
           remote_copy(context, &theirs, 0, NULL, &filled, false, false) && remote_loans_held(context);
}

static bool receive_pieces(struct context *context, struct round *round, struct transfer *transfer, int from) {
    struct member *member = &context->members[from];
    const struct mailbox *mailbox = &context->areas[from]->mailboxes[context->me];
    while (transfer->left && atomic_load_explicit(&mailbox->sent, memory_order_acquire) != member->taken) {
        size_t offset = mailbox->pieces[member->taken & 1].offset, bytes = mailbox->pieces[member->taken & 1].bytes;
        size_t head = round->framed && !transfer->begun ? sizeof(struct frame) : 0;
        if (!transfer->begun && !((round->framed || step_await(context, from)) && context_stores(context, from)))
            return false;
        if (offset + head + bytes > 2 * CHANNEL_BYTES)
            return context_fail(context, FAULT_CORRUPT, member->rank, 0);
        const char *room = context->stores[from]->channels + offset;
        if (head && !read_frame(context, round, transfer, from, room))
            return false;
        if (bytes > transfer->left)
            return context_fail(context, FAULT_CORRUPT, member->rank, 0);
        cursor_unpack(&transfer->cursor, room + head, bytes);
        atomic_store_explicit(&context->mine->mailboxes[from].taken, ++member->taken, memory_order_release);
        transfer->left -= bytes;
        transfer->begun = round->moved = true;
    }
    return true;
}

static bool poll_round(struct context *context, struct round *round) {
    if (round->remote)
        fiber_call_outside(context->fiber, poll_messages, round);
    for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
        int member = member_for(round, t);
        if (member < 0 || !is_due(round, t))
            continue;
        if (t->sending)
            send_pieces(context, round, t, member);
        else if (!receive_pieces(context, round, t, member))
            return false;
        if (t->left)
            round->awaited = t->rank;
    }
    return !context->status.failure.fault;
}

/* Transfers in one direction with one rank go one after another. */
static bool line_up(struct context *context, struct round *round) {
    int (*latest)[2] = context_scratch(context, SCRATCH_REQUESTS, (size_t)context->size * sizeof *latest);
    for (int k = 0; latest && k < round->count; k++)
        latest[round->transfers[k].rank][round->transfers[k].sending] = -1;
    for (int k = 0; latest && k < round->count; k++) {
        struct transfer *t = &round->transfers[k];
        cursor_start(&t->cursor, t->regions);
        t->packed = NULL;
        t->in_flight = 0;
        t->begun = t->lent = false;
        t->behind = latest[t->rank][t->sending];
        if ((t->left = t->bytes + round->framed))
            latest[t->rank][t->sending] = k;
    }
    return latest;
}

static bool run_round(struct context *context, struct round round) {
    round.context = context;
    if (!line_up(context, &round) || !start_remote(context, &round) || !start_local(context, &round))
        return false;
    for (struct waiter waiter = {0};;) {
        round.awaited = -1;
        round.moved = false;
        if (!poll_round(context, &round))
            return false;
        if (round.awaited < 0 && !round.remote)
            return true;
        if (round.moved)
            waiter = (struct waiter){0};
        waiter.polls_mpi = round.remote;
        if (!round.moved && !wait_turn(context, &waiter, round.awaited))
            return false;
    }
}

bool channel_exchange(struct context *context, struct transfer *transfers, int count) {
    return run_round(context, (struct round){.transfers = transfers, .count = count, .tag = TAG_DATA});
}

bool channel_exchange_aside(struct context *context, struct transfer *transfers, int count) {
    return run_round(context, (struct round){.transfers = transfers, .count = count, .tag = TAG_ASIDE});
}

bool channel_exchange_framed(struct context *context, struct transfer *transfers, int count, bool takes_less) {
    bool done = run_round(
        context, (struct round){.transfers = transfers, .count = count, .framed = true, .takes_less = takes_less});
    remote_end_call(context);
    return done;
}

bool transfers_open(struct context *context, struct transfers *transfers) {
    size_t room = 2 * (size_t)context->size;
    struct transfer *list = context_scratch(context, SCRATCH_TRANSFERS, room * (sizeof *list + sizeof(struct region)));
    *transfers = (struct transfers){list, list ? (struct region *)(list + room) : NULL, 0};
    return list;
}

bool channel_send(struct context *context, int rank, struct region block) {
    return channel_exchange(
        context, &(struct transfer){.rank = rank, .sending = true, .bytes = block.bytes, .regions = &block}, 1);
}

bool channel_receive(struct context *context, int rank, struct region block, size_t bytes) {
    return channel_exchange(context, &(struct transfer){.rank = rank, .bytes = bytes, .regions = &block}, 1);
}
