#include "python/objects/session.h"

#include "python/objects/codec.h"
#include "python/objects/pickler.h"

static void write_notice(struct session *session) {
    static const char *const names[] = COLLECTIVE_NAMES;
    PyObject *kind = PyType_GetName(Py_TYPE(session->error));
    PyObject *cause = kind ? PyUnicode_FromFormat("%.100U: %.400S", kind, session->error) : NULL;
    PyErr_Clear();
    PyObject *text = PyUnicode_FromFormat("rank %d could not do its part in %s(), since it raised %V", session->rank,
                                          names[session->collective], cause ? cause : kind, "an exception");
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    session->notice = (struct message){{.kind = KIND_NOTICE}, "", NULL};
    if (bytes)
        message_set_head(&session->notice, &session->workspace, KIND_NOTICE, PyBytes_AsString(bytes),
                         (size_t)Py_SIZE(bytes));
    PyErr_Clear();
    Py_XDECREF(kind);
    Py_XDECREF(cause);
    Py_XDECREF(text);
    Py_XDECREF(bytes);
}

void session_defer(struct session *session) {
    if (session->error) {
        PyErr_Clear();
        return;
    }
    session->error = take_exception();
    write_notice(session);
}

static void heed(struct session *session, const struct message *notice) {
    int bytes = (int)notice->envelope.head_bytes;
    RAISE_OWN(ERROR_PEER_LOST, "%.*s%s", bytes, notice->head, bytes ? "" : "another rank ran out of memory");
    session->error = take_exception();
    session->notice = (struct message){notice->envelope, notice->head, NULL};
}

void session_pack(struct session *session, PyObject *object, struct message *message) {
    if (!session->error && !(session->standard && encode(object, message, &session->workspace)) &&
        !pickler_dump(object, message, &session->workspace, session->standard)) {
        session_defer(session);
        message_clear(message);
    }
    if (session->error)
        *message = session->notice;
}

static PyObject *checked(struct session *session, PyObject *object) {
    if (!object)
        session_defer(session);
    return object;
}

PyObject *session_unpack(struct session *session, const struct message *message) {
    if (!session->error && message->envelope.kind == KIND_NOTICE)
        heed(session, message);
    if (session->error)
        return NULL;
    return checked(session, session->standard && message_is_native(message) ? decode(message)
                                                                            : pickler_load(message, session->standard));
}

PyObject *session_unpack_copy(struct session *session, const struct message *message) {
    struct message copy;
    PyObject *object = NULL;
    if (message_copy(&copy, message))
        object = session_unpack(session, &copy);
    else
        session_defer(session);
    message_clear(&copy);
    return object;
}

PyObject *session_apply(struct session *session, PyObject *left, PyObject *right) {
    return session->error ? NULL : checked(session, session_op(session, left, right));
}

struct message *session_messages(struct session *session, int count) {
    size_t bytes = (size_t)count * sizeof(struct message);
    struct message *messages = workspace_take(&session->workspace, bytes);
    if (messages)
        return memset(messages, 0, bytes);
    context_fail(session->context, FAULT_MEMORY, -1, 0);
    PyErr_NoMemory();
    return NULL;
}

void session_count(struct session *session, const struct message *message) {
    struct numbers numbers;
    session->bytes += message->envelope.kind == KIND_NUMPY && decode_numbers(message, &numbers)
                          ? numbers.bytes
                          : message_bytes(message);
}

PyObject *session_close(struct session *session, PyObject *result) {
    workspace_end(&session->workspace);
    if (!session->error)
        return result;
    PyErr_Clear(); /* a broken communicator says so again in the next call */
    Py_XDECREF(result);
    raise_exception(session->error);
    Py_DECREF(session->error);
    return NULL;
}
