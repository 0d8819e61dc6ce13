/* The first message of an exchange. */
#include "engine/dispatch.h"
#include "python/objects/exchange.h"
#include "transport/channel.h"
#include "transport/step.h"

_Static_assert(offsetof(struct slot, far) == offsetof(struct slot, near) + INLINE_BYTES, "a cell runs on into `far`");

/* A message of the library costs no more for being this long. Cells for many ranks shrink, until they hold a number. */
enum { LEAST_CELL = 24, MOST_CELL = 256, CELLS_TOGETHER = 4 << 10 };

static inline void write_cell(const struct traffic *traffic, char *cell, const struct message *message) {
    if (cell_holds(traffic->cell_bytes, message))
        copy_bytes(cell + sizeof message->envelope, message->head, message->envelope.head_bytes, false);
    memcpy(cell, &message->envelope, sizeof message->envelope);
}

static inline bool read_cell(struct session *session, const struct traffic *traffic, const char *cell, int rank) {
    struct message *message = &traffic->received[rank - traffic->from.first];
    memcpy(&message->envelope, cell, sizeof message->envelope);
    if (!cell_holds(traffic->cell_bytes, message))
        return true;
    if (!(message->head = workspace_take(&session->workspace, message->envelope.head_bytes)))
        return context_fail(session->binding->context, FAULT_MEMORY, -1, 0);
    copy_bytes(message->head, cell + sizeof message->envelope, message->envelope.head_bytes, false);
    return true;
}

static bool open_call(struct session *session) {
    static const struct choice by_hand = {.method = METHOD_SHM};
    struct call call = {session->collective, TYPE_OTHER, session->op_number, session->root, .objects = true};
    return dispatch_open(session->binding->context, &call, &by_hand);
}

static bool in_slots(struct session *session, struct traffic *traffic) {
    struct context *context = session->binding->context;
    bool personal = traffic_is_personal(traffic);
    size_t stride = personal ? traffic->cell_bytes : 0;
    char *room = open_call(session) ? step_begin(context, INLINE_BYTES, true) : NULL;
    if (!room)
        return false;
    for (int k = personal ? session->size - 1 : 1; traffic->sent && k > 0; k--)
        write_cell(traffic, room + (size_t)(k - 1) * stride, traffic_sent(traffic, step_ahead(context, k)));
    step_post(context);
    for (int rank = traffic->from.first; ranks_hold(traffic->from, rank); rank++) {
        size_t distance = (size_t)(session->rank - rank + (rank > session->rank ? session->size : 0));
        if (distance && !(step_await(context, rank) &&
                          read_cell(session, traffic, step_data(context, rank) + (distance - 1) * stride, rank)))
            return false;
    }
    if (traffic->from.count == session->size)
        step_complete(context);
    return true;
}

static bool by_collective(struct session *session, struct traffic *traffic) {
    const struct row *row = &collective_rows[traffic->collective];
    size_t share =
        row->in_place == IN_PLACE_ALWAYS ? MOST_CELL : quotient(CELLS_TOGETHER, (size_t)session->size) / 8 * 8;
    size_t bytes = traffic->cell_bytes = least(most(share, LEAST_CELL), MOST_CELL);
    size_t sent = !traffic->sent ? 0 : traffic_is_personal(traffic) ? (size_t)session->size : 1;
    char *out = workspace_take(&session->workspace, (sent + (size_t)traffic->from.count) * bytes);
    if (!out)
        return context_fail(session->binding->context, FAULT_MEMORY, -1, 0);
    char *in = row->in_place == IN_PLACE_ALWAYS ? out : out + sent * bytes;
    memset(out, 0, sent * bytes);
    for (size_t k = 0; k < sent; k++)
        write_cell(traffic, out + k * bytes, &traffic->sent[k]);
    if (!exchange_run(session, (struct call){traffic->collective, .root = traffic->root, .bytes = bytes,
                                             .input = sent || in == out ? out : NULL,
                                             .output = traffic->from.count ? in : NULL}))
        return false;
    for (int k = 0; k < traffic->from.count; k++)
        if (!read_cell(session, traffic, in + (size_t)k * bytes, traffic->from.first + k))
            return false;
    return true;
}

static bool by_channel(struct session *session, struct traffic *traffic) {
    struct context *context = session->binding->context;
    char out[MOST_CELL] = {0}, in[MOST_CELL];
    struct transfers transfers;
    traffic->cell_bytes = MOST_CELL;
    if (!transfers_open(context, &transfers))
        return false;
    if (traffic->to.count) {
        write_cell(traffic, out, traffic->sent);
        transfers_add(&transfers, traffic->to.first, true, region_of(out, sizeof out), sizeof out);
    }
    if (traffic->from.count)
        transfers_add(&transfers, traffic->from.first, false, region_of(in, sizeof in), sizeof in);
    return transfers_run(context, &transfers) &&
           (!traffic->from.count || read_cell(session, traffic, in, traffic->from.first));
}

static bool send_cells(struct session *session, struct traffic *traffic) {
    struct context *context = session->binding->context;
    traffic->cell_bytes = traffic_is_personal(traffic) ? quotient(SLOT_ROOM, (size_t)(session->size - 1)) : SLOT_ROOM;
    if (!context_spans_nodes(context) && traffic->cell_bytes >= LEAST_CELL)
        return in_slots(session, traffic);
    if (traffic->collective != PAIRS)
        return by_collective(session, traffic);
    return open_call(session) && (!context->areas || step_signal(context)) && by_channel(session, traffic);
}

bool exchange_open(struct session *session, struct traffic *traffic) {
    if (session->size > 1 && !(exchange_enter(session) && exchange_exit(session, send_cells(session, traffic))))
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
