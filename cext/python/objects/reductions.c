/* An op may be anything: not associative, slow, or one that changes its operands. So it runs on the ranks where mpi4py
 * runs it, on the same copies and in the same order. That is a binomial tree towards rank 0 for reduce and allreduce,
 * and recursive doubling for the scans. shortcuts.h has the exceptions. */
#include "python/objects/reductions.h"

#include "python/objects/exchange.h"
#include "python/objects/moves.h"
#include "python/objects/shortcuts.h"

enum { NOBODY = -1 };

/* Across nodes, the engine's allreduce has to make up for a walk up and down the tree. */
enum { OFFER_FROM = 64 << 10 };

/* This rank's running value, as an object, a message or both. Each is made when it is first needed. */
struct partial {
    PyObject *object;
    struct message message;
};

static void partial_set(struct partial *partial, PyObject *object) {
    Py_XDECREF(partial->object);
    partial->object = object;
    message_clear(&partial->message);
}

static PyObject *partial_object(struct session *session, struct partial *partial) {
    if (!partial->object)
        partial->object = session_unpack_copy(session, &partial->message);
    return partial->object;
}

static const struct message *partial_message(struct session *session, struct partial *partial) {
    if (session->error)
        message_clear(&partial->message);
    if (partial->message.envelope.kind == KIND_NOTHING)
        session_pack(session, partial->object, &partial->message);
    return &partial->message;
}

/* mpi4py starts from a copy. What is encoded natively would encode the same again, so there it can wait. */
static void partial_start(struct session *session, struct partial *partial, PyObject *given) {
    session_pack(session, given, &partial->message);
    session->bytes = 0;
    session_count(session, &partial->message);
    if (partial->message.envelope.kind == KIND_PICKLE)
        partial_set(partial, session_unpack_copy(session, &partial->message));
}

struct reduction {
    struct session *session;
    struct partial partial;
    bool opened, takes_shortcuts;
    PyObject *result; /* of a shortcut */
};

static struct ranks just(int rank) { return (struct ranks){rank, rank != NOBODY}; }

static enum shortcut try_shortcuts(struct reduction *reduction, const struct message *all, bool is_long) {
    struct session *session = reduction->session;
    if (!is_long)
        return shortcut_short(session, all, &reduction->result);
    for (int k = 0; k < session->size; k++)
        if (!shortcut_alike(&reduction->partial.message, &all[k]))
            return SHORTCUT_DECLINED;
    return shortcut_long(session, &reduction->partial.message, &reduction->result);
}

/* On one node every rank posts its object in the first round. Those look at all of them who would wait for all anyway:
 * any rank of an allreduce, and one with a long array. Returns false if that has ended the reduction. */
static bool open_rounds(struct reduction *reduction, struct traffic *traffic) {
    struct session *session = reduction->session;
    bool may = reduction->takes_shortcuts && !context_spans_nodes(session->context);
    bool is_long = may && shortcut_suits(session, traffic->sent);
    reduction->opened = true;
    if (!is_long && !(may && session->collective == ALLREDUCE && session->size <= SHORTCUT_RANKS))
        return exchange_open(session, traffic);
    struct traffic survey = *traffic;
    survey.from = (struct ranks){0, session->size};
    if (!(survey.received = session_messages(session, session->size)) || !exchange_open(session, &survey) ||
        try_shortcuts(reduction, survey.received, is_long) != SHORTCUT_DECLINED)
        return false;
    traffic->eager_bytes = survey.eager_bytes;
    if (traffic->from.count)
        *traffic->received = survey.received[traffic->from.first];
    return true;
}

/* Sends the running value to one rank, and receives another's. False if a shortcut or a failure has ended the
 * reduction. */
static bool run_round(struct reduction *reduction, int to, int from, struct message *received) {
    struct session *session = reduction->session;
    if (reduction->opened && to == NOBODY && from == NOBODY)
        return true;
    struct traffic traffic = {PAIRS, .to = just(to), .from = just(from), .received = received,
                              .sent = to == NOBODY ? &reduction->partial.message
                                                   : partial_message(session, &reduction->partial)};
    if ((reduction->opened ? exchange_continue(session, &traffic) : open_rounds(reduction, &traffic)) &&
        exchange_finish(session, &traffic))
        return true;
    message_clear(received);
    return false;
}

static PyObject *spend(struct session *session, struct message *message) {
    PyObject *object = session_unpack(session, message);
    message_clear(message);
    return object;
}

/* Across nodes, a rank with a long array sends only its description up the tree, as an *offer*. It stays one as long as
 * it meets its like, and otherwise becomes an empty one. So a short object costs no message to find that out. */
static void make_offer(struct partial *partial, struct message description) {
    partial_set(partial, NULL);
    partial->message = (struct message){{description.envelope.head_bytes, 0, KIND_OFFER}, description.head, NULL};
}

static void absorb(struct session *session, struct partial *partial, struct message *received) {
    if (received->envelope.kind != KIND_NOTICE &&
        (received->envelope.kind == KIND_OFFER || partial->message.envelope.kind == KIND_OFFER)) {
        if (!shortcut_alike(&partial->message, received))
            make_offer(partial, (struct message){.head = ""});
        message_clear(received);
        return;
    }
    PyObject *right = spend(session, received);
    partial_set(partial, right ? session_apply(session, partial_object(session, partial), right) : NULL);
    Py_XDECREF(right);
}

static bool climb_tree(struct reduction *reduction) {
    struct session *session = reduction->session;
    int rank = session->rank;
    for (int bit = 1; bit < session->size; bit *= 2) {
        struct message received = {0};
        if (rank & bit)
            return run_round(reduction, rank - bit, NOBODY, &received);
        int child = rank + bit < session->size ? rank + bit : NOBODY;
        if (!run_round(reduction, NOBODY, child, &received))
            return false;
        if (child != NOBODY)
            absorb(session, &reduction->partial, &received);
    }
    return true;
}

static PyObject *to_root(struct reduction *reduction) {
    struct session *session = reduction->session;
    struct message received = {0};
    int rank = session->rank, root = session->root;
    if (!climb_tree(reduction) ||
        (root && !run_round(reduction, rank ? NOBODY : root, rank == root ? 0 : NOBODY, &received)))
        return NULL;
    return rank != root ? Py_NewRef(Py_None)
           : root       ? spend(session, &received)
                        : Py_XNewRef(partial_object(session, &reduction->partial));
}

/* What rank 0 has at the top of the tree. */
static bool climb_and_spread(struct reduction *reduction, struct message *received) {
    struct session *session = reduction->session;
    if (!climb_tree(reduction))
        return false;
    if (session->rank)
        partial_set(&reduction->partial, NULL);
    struct traffic traffic = {BCAST, .to = {0, session->rank ? 0 : session->size}, .from = just(0),
                              .received = received,
                              .sent = session->rank ? NULL : partial_message(session, &reduction->partial)};
    return exchange_open(session, &traffic) && exchange_finish(session, &traffic);
}

static PyObject *to_all(struct reduction *reduction, PyObject *given) {
    struct session *session = reduction->session;
    struct message *message = &reduction->partial.message, offered = {0}, received = {0};
    if (reduction->takes_shortcuts && context_spans_nodes(session->context) && session->bytes >= OFFER_FROM &&
        shortcut_suits(session, message)) {
        offered = *message;
        *message = (struct message){0};
        make_offer(&reduction->partial, offered);
    }
    bool spread = climb_and_spread(reduction, &received), again = spread && received.envelope.kind == KIND_OFFER;
    if (again && received.envelope.head_bytes)
        spread = again = shortcut_long(session, &offered, &reduction->result) == SHORTCUT_DECLINED;
    message_clear(&offered);
    if (again) {
        message_clear(&received);
        partial_set(&reduction->partial, NULL);
        partial_start(session, &reduction->partial, given);
        spread = climb_and_spread(reduction, &received);
    }
    if (spread)
        return spend(session, &received);
    message_clear(&received);
    return NULL;
}

/* In round k a rank swaps with the one whose number differs in bit k. `partial` covers all the ranks that it has heard
 * of, and `prefix` those of them that belong in its result. */
static PyObject *scan(struct reduction *reduction) {
    struct session *session = reduction->session;
    struct partial *partial = &reduction->partial;
    bool inclusive = session->collective == SCAN;
    PyObject *prefix = NULL;
    for (int bit = 1; bit < session->size; bit *= 2) {
        struct message received = {0};
        int peer = (session->rank ^ bit) < session->size ? session->rank ^ bit : NOBODY;
        if (!run_round(reduction, peer, peer, &received)) {
            Py_XDECREF(prefix);
            return NULL;
        }
        if (peer == NOBODY)
            continue;
        PyObject *theirs = spend(session, &received), *own = partial_object(session, partial);
        if (inclusive && !prefix)
            prefix = Py_XNewRef(own);
        partial_set(partial,
                    peer < session->rank ? session_apply(session, theirs, own) : session_apply(session, own, theirs));
        if (peer < session->rank) {
            PyObject *longer = prefix ? session_apply(session, theirs, prefix) : Py_XNewRef(theirs);
            Py_XDECREF(prefix);
            prefix = longer;
        }
        Py_XDECREF(theirs);
    }
    return prefix ? prefix : Py_XNewRef(inclusive ? partial_object(session, partial) : Py_None);
}

PyObject *reduce_objects(struct session *session, PyObject *given) {
    struct reduction reduction = {session, .takes_shortcuts = session->op_number != OP_OTHER};
    int flow = collective_rows[session->collective].flow;
    partial_start(session, &reduction.partial, given);
    PyObject *result = session->error         ? NULL
                       : flow == FLOW_ALL     ? to_all(&reduction, given)
                       : flow == FLOW_TO_ROOT ? to_root(&reduction)
                                              : scan(&reduction);
    partial_set(&reduction.partial, NULL);
    return reduction.result ? reduction.result : result;
}

static PyObject *fold_items(struct session *session, PyObject *items, bool keeps_each) {
    PyObject *value = Py_NewRef(PyList_GetItem(items, 0));
    for (int k = 1; value && k < session->size; k++) {
        PyObject *next = session_apply(session, value, PyList_GetItem(items, k));
        Py_DECREF(value);
        if ((value = next) && keeps_each)
            PyList_SetItem(items, k, Py_NewRef(value));
    }
    return value;
}

PyObject *reduce_gathered(struct session *session, PyObject *given) {
    int flow = collective_rows[session->collective].flow;
    bool scans = flow == FLOW_UP_TO_SELF || flow == FLOW_BELOW_SELF;
    PyObject *items = move_objects(session, flow == FLOW_ALL ? ALLGATHER : GATHER, session->root, given);
    if (PyErr_Occurred() || (session->error && !session->begun))
        return NULL;
    PyObject *result = items && items != Py_None ? fold_items(session, items, scans) : Py_XNewRef(items);
    if (scans) {
        if (flow == FLOW_BELOW_SELF && result && items != Py_None &&
            (PySequence_DelItem(items, session->size - 1) || PyList_Insert(items, 0, Py_None)))
            session_defer(session);
        Py_XDECREF(result);
        result = move_objects(session, SCATTER, 0, items);
    }
    Py_XDECREF(items);
    return result;
}
