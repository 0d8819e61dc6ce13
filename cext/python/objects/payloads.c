/* What doesn't fit the eager messages. It goes in stages: the long heads, then every message's first part, then every
 * second.
 *
 * In a bcast or allgather all ranks know all sizes, so a stage is an ordinary call. Elsewhere only a pair does, and a
 * rank with a short object has left already. So each pair sees to its own bytes. */
#include "collectives/pairs.h"
#include "python/objects/exchange.h"
#include "python/state/hooks.h"

enum { HEADS = -1 };

static struct region piece(const struct traffic *traffic, const struct message *message, int stage) {
    if (stage == HEADS)
        return region_of(message->head, eager_holds(traffic->eager_bytes, message) ? 0 : message->envelope.head_bytes);
    if (stage >= (int)message->envelope.part_count)
        return region_of(message->head, 0);
    return region_of(message->parts[stage].start, message->parts[stage].entry.bytes);
}

static struct region sent_piece(const struct traffic *traffic, int rank, int stage) {
    return piece(traffic, traffic_sent(traffic, rank), stage);
}

static struct region received_piece(const struct traffic *traffic, int rank, int stage) {
    return piece(traffic, &traffic->received[rank - traffic->from.first], stage);
}

static void keep_own(const struct session *session, const struct traffic *traffic, int stage) {
    if (stage == HEADS || !ranks_hold(traffic->from, session->rank))
        return;
    const struct message *own = traffic_sent(traffic, session->rank);
    if (stage < (int)own->envelope.part_count)
        message_copy_part(&traffic->received[session->rank - traffic->from.first], own, (size_t)stage);
}

static bool by_bcast(struct session *session, const struct traffic *traffic, int stage) {
    struct region block = (traffic->sent ? sent_piece : received_piece)(traffic, traffic->root, stage);
    if (block.bytes && !exchange_run(session, (struct call){BCAST, .root = traffic->root, .bytes = block.bytes,
                                                            .input = block.start, .output = block.start}))
        return false;
    keep_own(session, traffic, stage);
    return true;
}

static bool by_allgatherv(struct session *session, const struct traffic *traffic, int stage, struct region *blocks) {
    size_t bytes = 0;
    for (int rank = 0; rank < session->size; rank++)
        bytes += (blocks[rank] = received_piece(traffic, rank, stage)).bytes;
    keep_own(session, traffic, stage);
    return !bytes ||
           exchange_run(session, (struct call){ALLGATHERV, .bytes = bytes, .input = blocks[session->rank].start,
                                               .output = blocks->start, .receives = blocks});
}

/* One direction of a pair in one stage. For a long block between members, one of the two first offers a loan. That is
 * the sender, but the root of a gather lends its room, so that its leaves copy side by side. */
struct link {
    int rank;
    bool sending, negotiates, lends;
    struct region block;
    struct offer offer;
};

static int list_links(struct session *session, const struct traffic *traffic, int stage, struct link *links) {
    struct context *context = session->context;
    int count = 0;
    for (int sending = 0; sending < 2; sending++) {
        struct ranks ranks = sending ? traffic->to : traffic->from;
        for (int rank = ranks.first; ranks_hold(ranks, rank); rank++) {
            struct region block = (sending ? sent_piece : received_piece)(traffic, rank, stage);
            bool negotiates = block.bytes > KERNEL_FROM && context->member_of[rank] >= 0;
            bool lends = negotiates && sending != (traffic->collective == GATHER);
            if (rank != session->rank && block.bytes)
                links[count++] = (struct link){rank,  sending, negotiates,
                                               lends, block,   pairs_offer(context, &block, block.bytes, lends)};
        }
    }
    return count;
}

static bool borrow(struct context *context, const struct link *link) {
    struct borrowed theirs;
    size_t bytes = link->block.bytes;
    if (!remote_borrow(context, context->member_of[link->rank], link->offer.loan, bytes, &theirs) ||
        !(link->sending ? remote_write(context, &theirs, 0, link->block.start, bytes, false)
                        : remote_read(context, &theirs, 0, link->block.start, bytes, false)))
        return false;
    return remote_loans_held(context);
}

static bool by_pairs(struct session *session, const struct traffic *traffic, int stage, struct link *links) {
    struct context *context = session->context;
    struct link *end = links + list_links(session, traffic, stage, links);
    struct transfers transfers;
    if (!transfers_open(context, &transfers))
        return false;
    for (struct link *link = links; link < end; link++)
        if (link->negotiates)
            transfers_add(&transfers, link->rank, link->lends, region_of(&link->offer, sizeof link->offer),
                          sizeof link->offer);
    if (!transfers_run(context, &transfers))
        return false;
    for (struct link *link = links; link < end; link++)
        if (link->offer.way != WAY_LENT)
            transfers_add(&transfers, link->rank, link->sending, link->block, link->block.bytes);
    if (!transfers_run(context, &transfers))
        return false;
    keep_own(session, traffic, stage); /* while the borrowers copy */
    for (struct link *link = links; link < end; link++) {
        if (link->offer.way != WAY_LENT)
            continue;
        if (!link->lends && !borrow(context, link))
            return false;
        transfers_add(&transfers, link->rank, !link->lends, pairs_receipt(context), 1);
    }
    return transfers_run(context, &transfers);
}

static bool run_stage(struct session *session, const struct traffic *traffic, int stage, void *room) {
    return traffic->collective == BCAST       ? by_bcast(session, traffic, stage)
           : traffic->collective == ALLGATHER ? by_allgatherv(session, traffic, stage, room)
                                              : by_pairs(session, traffic, stage, room);
}

static bool allocate_heads(struct session *session, const struct traffic *traffic) {
    for (struct message *message = traffic->received; message < traffic->received + traffic->from.count; message++)
        if (!message->head && !(message->head = workspace_take(&session->workspace, message->envelope.head_bytes)))
            return false;
    return true;
}

static bool allocate_parts(struct session *session, const struct traffic *traffic) {
    struct context *context = session->context;
    bool done = true;
    engine_exit(session->thread);
    for (int k = 0; done && k < traffic->from.count; k++) {
        int rank = traffic->from.first + k;
        done = message_allocate(&traffic->received[k], rank == session->rank ? traffic_sent(traffic, rank) : NULL);
    }
    session->thread = engine_enter(false);
    return done || context_fail(context, FAULT_MEMORY, -1, 0);
}

struct rest {
    bool long_heads;
    int stages;
};

static inline void measure(const struct traffic *traffic, const struct message *messages, int count,
                           struct rest *rest) {
    for (int k = 0; k < count; k++) {
        rest->long_heads |= !eager_holds(traffic->eager_bytes, &messages[k]);
        rest->stages = (int)most((size_t)rest->stages, messages[k].envelope.part_count);
    }
}

static bool run_stages(struct session *session, const struct traffic *traffic, struct rest rest) {
    void *room =
        workspace_take(&session->workspace, (size_t)(traffic->to.count + traffic->from.count) * sizeof(struct link));
    if (!room || !allocate_heads(session, traffic))
        return context_fail(session->context, FAULT_MEMORY, -1, 0);
    bool done = (!rest.long_heads || run_stage(session, traffic, HEADS, room)) &&
                (!rest.stages || allocate_parts(session, traffic));
    for (int stage = 0; done && stage < rest.stages; stage++)
        done = run_stage(session, traffic, stage, room);
    remote_end_call(session->context);
    return done;
}

/* A late peer may still read or write the memory of a failed call, so it is never released. */
static void abandon(const struct message *messages, int count) {
    for (int k = 0; k < count; k++)
        for (size_t part = 0; messages[k].parts && part < messages[k].envelope.part_count; part++)
            Py_XINCREF(messages[k].parts[part].owner);
}

bool exchange_finish(struct session *session, struct traffic *traffic) {
    int sent = traffic_is_personal(traffic) ? traffic->to.count : traffic->to.count > 0;
    struct rest rest = {0};
    if (session->size == 1)
        return message_copy(traffic->received, traffic->sent);
    measure(traffic, traffic->sent, sent, &rest);
    measure(traffic, traffic->received, traffic->from.count, &rest);
    if (!rest.long_heads && !rest.stages)
        return true;
    if (!exchange_enter(session))
        return false;
    wait_hooks.unlock();
    if (exchange_exit(session, run_stages(session, traffic, rest)))
        return true;
    abandon(traffic->sent, sent);
    abandon(traffic->received, traffic->from.count);
    workspace_start(&session->workspace);
    return false;
}
