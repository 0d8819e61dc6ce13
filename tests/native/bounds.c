/* Offsets and sizes that a peer posts, or that a schedule holds, are refused when they are out of bounds. */
#include "ranks.h"
#include "transport/channel.h"
#include "transport/remote.h"
#include "transport/step.h"

static struct communicator *ranks[2];
static struct context *pair[2];

static void open_pair(void) {
    ranks_create(ranks, 2, 1 << BY_CMA | 1 << BY_MAPPED);
    for (int k = 0; k < 2; k++)
        CHECK(context_stores(pair[k] = communicator_context(ranks[k]), k), "the stores");
}

static void close_pair(void) {
    rank_free(ranks[0]);
    rank_free(ranks[1]);
}

static void piece(uint32_t offset, uint32_t bytes, int fault) {
    char received[64];
    struct region region;
    open_pair();
    step_signal(pair[0]);
    step_signal(pair[1]);
    struct mailbox *mailbox = &pair[1]->mine->mailboxes[0];
    mailbox->pieces[0].offset = offset;
    mailbox->pieces[0].bytes = bytes;
    mailbox->sent = 1;
    region_set(&region, received, sizeof received);
    channel_exchange(pair[0], &(struct transfer){.rank = 1, .bytes = sizeof received, .regions = &region}, 1);
    CHECK(pair[0]->status.failure.fault == fault, "a piece of %u bytes at %u", bytes, offset);
    close_pair();
}

static void loan(struct loan offered, int fault) {
    struct borrowed borrowed;
    open_pair();
    if (remote_borrow(pair[0], 1, offered, 64, &borrowed) && fault != FAULT_NONE)
        remote_read(pair[0], &borrowed, 0, (char[64]){0}, 64, false);
    CHECK(pair[0]->status.failure.fault == fault, "a loan by transport %d", (int)offered.transport);
    close_pair();
}

static bool spans(struct layout layout, size_t bytes) {
    ptrdiff_t low, high;
    return layout_span(&layout, bytes, &low, &high);
}

/* An alltoall of 4 ranks on rank 0, with one step and one run. */
static bool accepts(int verb, int peer, int first_run, int buffer, int start, int count, int stride) {
    struct program program = {(int[]){verb, peer, first_run, 1}, (int[]){buffer, start, count, stride}, 1, 1, 1, 2, 2};
    return program_valid(&program, ALLTOALL, 0, 4);
}

int main(void) {
    piece(2 * CHANNEL_BYTES - 64, 64, FAULT_NONE);
    piece(2 * CHANNEL_BYTES - 63, 64, FAULT_CORRUPT);
    piece(UINT32_MAX - 8, 64, FAULT_CORRUPT);
    piece(0, 65, FAULT_CORRUPT);

    loan((struct loan){4096, 64, BY_CMA, 0}, FAULT_NONE);
    loan((struct loan){4096, 63, BY_CMA, 0}, FAULT_CORRUPT);
    loan((struct loan){4096, 64, BY_XPMEM, 0}, FAULT_CORRUPT);
    loan((struct loan){4096, 64, 7, 0}, FAULT_CORRUPT);
    loan((struct loan){UINT64_MAX - 8, 64, BY_MAPPED, 0}, FAULT_CORRUPT);

    CHECK(spans((struct layout){8, 1, {{4, -16}}}, 32), "a layout");
    CHECK(!spans((struct layout){8, 1, {{4, 16}}}, 24), "a layout of another size");
    CHECK(!spans((struct layout){8, 1, {{4, PTRDIFF_MAX}}}, 32), "a stride that overflows");
    CHECK(!spans((struct layout){.run = 8, .depth = LAYOUT_DEPTH + 1}, 8), "a level too many");

    CHECK(accepts(VERB_SEND, 3, 0, IN_INPUT, 3, 4, -1) && accepts(VERB_RECEIVE, 1, 0, IN_SCRATCH, 0, 2, 1),
          "a schedule");
    CHECK(!accepts(VERB_SEND, 4, 0, IN_INPUT, 0, 1, 1) && !accepts(VERB_SEND, 0, 0, IN_INPUT, 0, 1, 1), "a peer");
    CHECK(!accepts(VERB_SEND, 1, 1, IN_INPUT, 0, 1, 1) && !accepts(VERB_SEND, 1, -1, IN_INPUT, 0, 1, 1), "a run");
    CHECK(!accepts(VERB_SEND, 1, 0, IN_INPUT, 1, 4, 1) && !accepts(VERB_SEND, 1, 0, IN_INPUT, 1, 3, INT32_MIN),
          "a block");
    CHECK(!accepts(VERB_RECEIVE, 1, 0, IN_SCRATCH, 2, 1, 1) && !accepts(VERB_RECEIVE, 1, 0, 3, 0, 1, 1), "a buffer");
    CHECK(!accepts(VERB_RECEIVE, 1, 0, IN_INPUT, 0, 1, 1) && !accepts(9, 1, 0, IN_OUTPUT, 0, 1, 1), "a verb");
    puts("bounds: right");
}
