/* A sender divides one of its two channel buffers among the round's messages to members, so no message waits for
 * another's receiver. Each message goes in pieces, two of them in flight. Rounds alternate between the buffers, so a
 * sender needn't wait for its last pieces to be taken. A sender with little to send, or with no memory for bulk
 * buffers, uses the short ones in its area; each piece says where it lies. */
#include "transport/channel.h"

#include "os/mpi_abi.h"
#include "transport/step.h"
#include "core/wait.h"

enum { TAG_DATA, TAG_ASIDE };

struct message {
    mpi_handle handle;
    int rank;
};

struct round {
    struct transfer *transfers;
    int count, tag, buffer;
    char *pieces; /* the channel buffer */
    struct message *requests;
    int request_count, requests_done;
};

static int member_for(const struct context *context, const struct round *round, const struct transfer *transfer) {
    return round->tag == TAG_ASIDE ? -1 : context->member_of[transfer->rank];
}

static bool contiguous(const struct transfer *transfer) {
    return transfer->regions->layout.depth == 0 && transfer->regions->bytes == transfer->bytes;
}

static bool start_messages(struct context *context, struct round *round, struct transfer *transfer) {
    char *start = transfer->packed ? transfer->packed : transfer->regions->start;
    if (transfer->packed && transfer->sending)
        cursor_pack(start, &transfer->cursor, transfer->bytes);
    for (size_t done = 0; done < transfer->bytes; done += MPI_PIECE) {
        struct message *request = &round->requests[round->request_count++];
        int bytes = (int)least(MPI_PIECE, transfer->bytes - done), rank = transfer->rank;
        mpi_handle comm = context->status.network;
        *request = (struct message){0, rank};
        int code = transfer->sending
                       ? mpi.Isend(start + done, bytes, mpi.is.byte, rank, round->tag, comm, &request->handle)
                       : mpi.Irecv(start + done, bytes, mpi.is.byte, rank, round->tag, comm, &request->handle);
        if (code)
            return context_fail(context, FAULT_LIBRARY, rank, code);
    }
    return true;
}

static bool start_remote(struct context *context, struct round *round) {
    size_t packed_bytes = 0, messages = 0;
    for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
        if (member_for(context, round, t) < 0) {
            packed_bytes += contiguous(t) ? 0 : t->bytes;
            messages += divide_up(t->bytes, MPI_PIECE);
        }
    }
    if (!messages)
        return true;
    if (!context->status.network)
        return context_fail(context, FAULT_LIBRARY, -1, 0);
    wait_suspend(context);
    char *packed = context_scratch(context, SCRATCH_MESSAGES, packed_bytes);
    round->requests = context_scratch(context, SCRATCH_REQUESTS, messages * sizeof *round->requests);
    if (!packed || !round->requests)
        return false;
    for (int sending = 0; sending < 2; sending++) { /* receives first, so that messages find them */
        for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
            if (t->sending != sending || member_for(context, round, t) >= 0)
                continue;
            if (!contiguous(t)) {
                t->packed = packed;
                packed += t->bytes;
            }
            t->left = 0;
            if (!start_messages(context, round, t))
                return false;
        }
    }
    return true;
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
    size_t sends = 0, room = 0, longest = 0;
    int latest[2][NODE_RANKS];
    for (int k = 0; k < round->count; k++) {
        const struct transfer *t = &round->transfers[k];
        if (t->left) {
            latest[t->sending][context->member_of[t->rank]] = -1;
            sends += t->sending;
            longest = most(longest, t->sending ? t->bytes : 0);
        }
    }
    for (int k = 0; k < round->count; k++) {
        struct transfer *t = &round->transfers[k];
        if (t->left) {
            int *previous = &latest[t->sending][context->member_of[t->rank]];
            t->behind = *previous;
            *previous = k;
            sends -= t->sending && t->behind >= 0;
        }
    }
    if (!sends)
        return true;
    size_t short_bytes = area_channel_bytes(context->member_count), piece_bytes = short_bytes / sends / 32 * 16;
    struct bulk *bulk = longest > piece_bytes ? context_own_bulk(context) : NULL;
    round->buffer = context->rounds++ & 1;
    round->pieces =
        (char *)context->mine + area_channels_at(context->member_count) + (size_t)round->buffer * short_bytes;
    if (bulk) {
        round->pieces = bulk->channels[round->buffer];
        piece_bytes = CHANNEL_BYTES / sends / LINE * (LINE / 2);
    }
    for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
        if (t->left && t->sending) {
            t->piece_bytes = piece_bytes;
            t->room = t->behind >= 0 ? round->transfers[t->behind].room : room;
            room += t->behind >= 0 ? 0 : 2 * piece_bytes;
        }
    }
    return claim_buffer(context, round->buffer);
}

static void send_pieces(struct context *context, const struct round *round, struct transfer *transfer, int to) {
    struct member *member = &context->members[to];
    struct mailbox *mailbox = &context->mine->mailboxes[to];
    while (transfer->left && member->sent - taken_by(context, to) < 2) {
        uint32_t turn = member->sent & 1;
        char *piece = round->pieces + transfer->room + turn * transfer->piece_bytes;
        size_t bytes = least(transfer->left, transfer->piece_bytes);
        cursor_hand_over(piece, &transfer->cursor, bytes, context->travel.streams_to_peers);
        mailbox->pieces[turn].offset = (uint32_t)(piece - context->members[context->me].arena);
        mailbox->pieces[turn].bytes = (uint32_t)bytes;
        atomic_store_explicit(&mailbox->sent, ++member->sent, memory_order_release);
        member->owed[round->buffer] = member->sent;
        member->owes[round->buffer] = true;
        transfer->left -= bytes;
    }
}

static bool receive_pieces(struct context *context, struct transfer *transfer, int from) {
    struct member *member = &context->members[from];
    const struct mailbox *mailbox = &context->areas[from]->mailboxes[context->me];
    while (transfer->left && atomic_load_explicit(&mailbox->sent, memory_order_acquire) != member->taken) {
        size_t offset = mailbox->pieces[member->taken & 1].offset, bytes = mailbox->pieces[member->taken & 1].bytes;
        if (transfer->left == transfer->bytes && !step_await(context, from))
            return false;
        if (bytes > transfer->left || offset + bytes > context->node->arena_bytes)
            return context_fail(context, FAULT_CORRUPT, member->rank, 0);
        cursor_unpack(&transfer->cursor, member->arena + offset, bytes);
        atomic_store_explicit(&context->mine->mailboxes[from].taken, ++member->taken, memory_order_release);
        transfer->left -= bytes;
    }
    return true;
}

/* Sets `*awaited` to a rank that is still needed, if there is one, and `*moved` if anything happened. */
static bool poll_round(struct context *context, struct round *round, int *awaited, bool *moved) {
    for (struct transfer *t = round->transfers; t < round->transfers + round->count; t++) {
        size_t before = t->left;
        if (!before || (t->behind >= 0 && round->transfers[t->behind].left))
            continue;
        if (t->sending)
            send_pieces(context, round, t, context->member_of[t->rank]);
        else if (!receive_pieces(context, t, context->member_of[t->rank]))
            return false;
        *moved |= t->left != before;
        if (t->left)
            *awaited = t->rank;
    }
    for (; round->requests_done < round->request_count; round->requests_done++, *moved = true) {
        struct message *request = &round->requests[round->requests_done];
        mpi_status status;
        int done, code = mpi.Test(&request->handle, &done, &status);
        if (code)
            return context_fail(context, FAULT_LIBRARY, request->rank, code);
        if (!done) {
            *awaited = *awaited < 0 ? request->rank : *awaited;
            break;
        }
    }
    return true;
}

static bool run_round(struct context *context, struct round round) {
    for (struct transfer *t = round.transfers; t < round.transfers + round.count; t++) {
        cursor_start(&t->cursor, t->regions);
        t->left = t->bytes;
        t->packed = NULL;
    }
    if (!start_remote(context, &round) || !start_local(context, &round))
        return false;
    for (struct waiter waiter = {0};;) {
        int awaited = -1;
        bool moved = false;
        if (!poll_round(context, &round, &awaited, &moved))
            return false;
        if (awaited < 0)
            break;
        if (moved)
            waiter = (struct waiter){0};
        waiter.polls_mpi = round.requests_done < round.request_count;
        if (!moved && !wait_turn(context, &waiter, awaited))
            return false;
    }
    for (struct transfer *t = round.transfers; t < round.transfers + round.count; t++)
        if (t->packed && !t->sending)
            cursor_unpack(&t->cursor, t->packed, t->bytes);
    if (round.request_count && round.tag == TAG_DATA)
        context->transport = BY_MPI;
    return true;
}

bool channel_exchange(struct context *context, struct transfer *transfers, int count) {
    return run_round(context, (struct round){.transfers = transfers, .count = count, .tag = TAG_DATA});
}

bool channel_exchange_aside(struct context *context, struct transfer *transfers, int count) {
    return run_round(context, (struct round){.transfers = transfers, .count = count, .tag = TAG_ASIDE});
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
