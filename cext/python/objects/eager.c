/* The first message of an exchange. */
#include "engine/dispatch.h"
#include "python/objects/exchange.h"
#include "transport/channel.h"
#include "transport/step.h"

_Static_assert(offsetof(struct slot, far) == offsetof(struct slot, near) + INLINE_BYTES,
               "an eager message runs on into `far`");

/* A message of the library costs no more for being this long. Eager messages for many ranks shrink, until they hold a
 * number. */
enum { LEAST_EAGER = 24, MOST_EAGER = 256, EAGERS_TOGETHER = 4 << 10 };

static inline void write_eager(const struct traffic *traffic, char *eager, const struct message *message) {
    if (eager_holds(traffic->eager_bytes, message))
        copy_bytes(eager + sizeof message->envelope, message->head, message->envelope.head_bytes, false);
    memcpy(eager, &message->envelope, sizeof message->envelope);
}

static inline bool read_eager(struct session *session, const struct traffic *traffic, const char *eager, int rank) {
    struct message *message = &traffic->received[rank - traffic->from.first];
    memcpy(&message->envelope, eager, sizeof message->envelope);
    if (!eager_holds(traffic->eager_bytes, message))
        return true;
    if (!(message->head = workspace_take(&session->workspace, message->envelope.head_bytes)))
        return context_fail(session->context, FAULT_MEMORY, -1, 0);
    copy_bytes(message->head, eager + sizeof message->envelope, message->envelope.head_bytes, false);
    return true;
}

static bool open_call(struct session *session) {
    static const struct choice by_hand = {.method = METHOD_SHM};
    struct call call = {session->collective, TYPE_OTHER, session->op_number, session->root, .objects = true};
    return dispatch_open(session->context, &call, &by_hand);
}

static bool in_slots(struct session *session, struct traffic *traffic) {
    struct context *context = session->context;
    bool personal = traffic_is_personal(traffic);
    size_t stride = personal ? traffic->eager_bytes : 0;
    char *room = open_call(session) ? step_begin(context, INLINE_BYTES, true) : NULL;
    if (!room)
        return false;
    for (int k = personal ? session->size - 1 : 1; traffic->sent && k > 0; k--)
        write_eager(traffic, room + (size_t)(k - 1) * stride, traffic_sent(traffic, step_ahead(context, k)));
    step_post(context);
    for (int rank = traffic->from.first; ranks_hold(traffic->from, rank); rank++) {
        size_t distance = (size_t)(session->rank - rank + (rank > session->rank ? session->size : 0));
        if (distance && !(step_await(context, rank) &&
                          read_eager(session, traffic, step_data(context, rank) + (distance - 1) * stride, rank)))
            return false;
    }
    if (traffic->from.count == session->size)
        step_complete(context);
    return true;
}

static bool by_collective(struct session *session, struct traffic *traffic) {
    const struct row *row = &collective_rows[traffic->collective];
    size_t share =
        row->in_place == IN_PLACE_ALWAYS ? MOST_EAGER : quotient(EAGERS_TOGETHER, (size_t)session->size) / 8 * 8;
    size_t bytes = traffic->eager_bytes = least(most(share, LEAST_EAGER), MOST_EAGER);
    size_t sent = !traffic->sent ? 0 : traffic_is_personal(traffic) ? (size_t)session->size : 1;
    char *out = workspace_take(&session->workspace, (sent + (size_t)traffic->from.count) * bytes);
    if (!out)
        return context_fail(session->context, FAULT_MEMORY, -1, 0);
    char *in = row->in_place == IN_PLACE_ALWAYS ? out : out + sent * bytes;
    memset(out, 0, sent * bytes);
    for (size_t k = 0; k < sent; k++)
        write_eager(traffic, out + k * bytes, &traffic->sent[k]);
    if (!exchange_run(session, (struct call){traffic->collective, .root = traffic->root, .bytes = bytes,
                                             .input = sent || in == out ? out : NULL,
                                             .output = traffic->from.count ? in : NULL}))
        return false;
    for (int k = 0; k < traffic->from.count; k++)
        if (!read_eager(session, traffic, in + (size_t)k * bytes, traffic->from.first + k))
            return false;
    return true;
}

static bool by_channel(struct session *session, struct traffic *traffic) {
    struct context *context = session->context;
    char out[MOST_EAGER] = {0}, in[MOST_EAGER];
    struct transfers transfers;
    traffic->eager_bytes = MOST_EAGER;
    wait_hooks.unlock();
    if (!transfers_open(context, &transfers))
        return false;
    if (traffic->to.count) {
        write_eager(traffic, out, traffic->sent);
        transfers_add(&transfers, traffic->to.first, true, region_of(out, sizeof out), sizeof out);
    }
    if (traffic->from.count)
        transfers_add(&transfers, traffic->from.first, false, region_of(in, sizeof in), sizeof in);
    return transfers_run(context, &transfers) &&
           (!traffic->from.count || read_eager(session, traffic, in, traffic->from.first));
}

static bool send_eager(struct session *session, struct traffic *traffic) {
    struct context *context = session->context;
    traffic->eager_bytes = traffic_is_personal(traffic) ? quotient(SLOT_ROOM, (size_t)(session->size - 1)) : SLOT_ROOM;
    if (!context_spans_nodes(context) && traffic->eager_bytes >= LEAST_EAGER)
        return in_slots(session, traffic);
    wait_hooks.unlock();
    if (traffic->collective != PAIRS)
        return by_collective(session, traffic);
    return open_call(session) && (!context->areas || step_signal(context)) && by_channel(session, traffic);
}

bool exchange_open(struct session *session, struct traffic *traffic) {
    if (session->size > 1 && !(exchange_enter(session) && exchange_exit(session, send_eager(session, traffic))))
        return false;
    if (ranks_hold(traffic->from, session->rank)) {
        const struct message *own = traffic_sent(traffic, session->rank);
        traffic->received[session->rank - traffic->from.first] = (struct message){own->envelope, own->head, NULL};
    }
    return true;
}

bool exchange_continue(struct session *session, struct traffic *traffic) {
    return exchange_enter(session) && exchange_exit(session, by_channel(session, traffic));
}
