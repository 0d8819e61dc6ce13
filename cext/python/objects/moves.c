#include "python/objects/moves.h"

#include "python/objects/exchange.h"

static struct ranks one(int rank) { return (struct ranks){rank, 1}; }

static struct traffic plan(const struct session *session, int collective, int root) {
    const struct ranks all = {0, session->size}, none = {0, 0};
    int flow = collective_rows[collective].flow;
    bool is_root = session->rank == root;
    return (struct traffic){
        .collective = collective,
        .root = root,
        .to = flow == FLOW_TO_ROOT                 ? one(root)
              : flow == FLOW_FROM_ROOT && !is_root ? none
                                                   : all,
        .from = flow == FLOW_FROM_ROOT             ? one(root)
                : flow == FLOW_TO_ROOT && !is_root ? none
                                                   : all,
    };
}

/* As in mpi4py, None stands for a None for every rank. */
static void pack_items(struct session *session, PyObject *given, struct message *messages) {
    PyObject *items = session->error || given == Py_None ? NULL : PySequence_List(given);
    if (items && Py_SIZE(items) != session->size)
        PyErr_Format(PyExc_ValueError, "expecting %d items, got %zd", session->size, Py_SIZE(items));
    if (PyErr_Occurred())
        session_defer(session);
    for (int k = 0; k < session->size && !session->error; k++)
        session_pack(session, items ? PyList_GetItem(items, k) : Py_None, &messages[k]);
    for (int k = 0; k < session->size && session->error; k++) {
        message_clear(&messages[k]);
        messages[k] = session->notice;
    }
    Py_XDECREF(items);
}

static PyObject *unpack_items(struct session *session, struct message *messages) {
    PyObject *items = PyList_New(0);
    for (int k = 0; items && k < session->size; k++) {
        PyObject *item = session_unpack(session, &messages[k]);
        if (!item || PyList_Append(items, item))
            Py_CLEAR(items);
        Py_XDECREF(item);
        message_clear(&messages[k]); /* so that the pickles don't add up beside their objects */
    }
    return items;
}

PyObject *move_objects(struct session *session, int collective, int root, PyObject *given) {
    struct traffic traffic = plan(session, collective, root);
    int sent = traffic_is_personal(&traffic) ? traffic.to.count : traffic.to.count > 0;
    struct message *messages = session_messages(session, sent + traffic.from.count);
    PyObject *result = NULL;
    if (!messages)
        return NULL;
    traffic.sent = sent ? messages : NULL;
    traffic.received = messages + sent;
    if (sent && traffic_is_personal(&traffic))
        pack_items(session, given, messages);
    else if (sent)
        session_pack(session, given, messages);
    if ((session->begun || !session->error) && exchange_open(session, &traffic) && exchange_finish(session, &traffic)) {
        /* What this rank gives, or else what it gets. */
        for (int k = 0, counts = !session->bytes; counts && k < (sent ? sent : 1); k++)
            session_count(session, &messages[k]);
        result = !traffic.from.count                                  ? Py_NewRef(Py_None)
                 : collective_rows[collective].output == SHAPE_BLOCKS ? unpack_items(session, traffic.received)
                                                                      : session_unpack(session, traffic.received);
    }
    for (int k = 0; k < sent + traffic.from.count; k++)
        message_clear(&messages[k]);
    return result;
}
