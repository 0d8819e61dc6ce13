#include "python/messages/buffers.h"

#include "python/objects/codec.h"

struct elements {
    PyObject *array; /* a new reference, since another thread may change the list that it came in */
    void *start;
    int64_t count;
    mpi_handle type;
};

static bool is_plain(PyArrayObject *array, int flags) {
    return array && PyArray_CheckExact(array) && holds_plain_numbers(array) && PyArray_ISONESEGMENT(array) &&
           PyArray_CHKFLAGS(array, flags | NPY_ARRAY_ALIGNED) && PyArray_TYPE(array) < Py_SIZE(mpi4py.datatypes);
}

/* It takes an array, alone or in a pair with its own datatype. */
static bool read_elements(PyObject *buffer, int flags, struct elements *elements) {
    PyObject *named = NULL;
    if (buffer && (PyList_CheckExact(buffer) || PyTuple_CheckExact(buffer)) && Py_SIZE(buffer) == 2) {
        PyObject *(*item)(PyObject *, Py_ssize_t) = PyList_CheckExact(buffer) ? PyList_GetItem : PyTuple_GetItem;
        named = item(buffer, 1);
        buffer = item(buffer, 0);
    }
    PyArrayObject *array = (PyArrayObject *)buffer;
    if (!is_plain(array, flags))
        return false;
    PyObject *datatype = PyTuple_GetItem(mpi4py.datatypes, PyArray_TYPE(array));
    npy_intp count = PyArray_SIZE(array);
    if ((named && named != datatype) || count > mpi4py.most_count)
        return false;
    *elements = (struct elements){Py_NewRef(buffer), PyArray_DATA(array), count, mpi_read_handle(handle_in(datatype))};
    return true;
}

PyObject *send_buffer(struct message_call *call) {
    send_function *send = call->function;
    struct elements out;
    if (!read_elements(call->sent, 0, &out))
        return NULL;
    int code =
        WITHOUT_GIL(send(out.start, out.count, out.type, call->dest, call->send_tag, handle_of_comm(call->self)));
    Py_DECREF(out.array);
    return none_unless_failed(code);
}

PyObject *receive_buffer(struct message_call *call) {
    int (*receive)(void *, int64_t, mpi_handle, int, int, mpi_handle, void *) = call->function;
    struct elements in;
    if (!read_elements(call->target, NPY_ARRAY_WRITEABLE, &in))
        return NULL;
    int code = WITHOUT_GIL(receive(in.start, in.count, in.type, call->source, call->receive_tag,
                                   handle_of_comm(call->self), call->status));
    Py_DECREF(in.array);
    return none_unless_failed(code);
}

PyObject *exchange_buffers(struct message_call *call) {
    int (*exchange)(const void *, int64_t, mpi_handle, int, int, void *, int64_t, mpi_handle, int, int, mpi_handle,
                    void *) = call->function;
    struct elements out, in;
    if (!read_elements(call->sent, 0, &out))
        return NULL;
    if (!read_elements(call->target, NPY_ARRAY_WRITEABLE, &in))
        return Py_DECREF(out.array), NULL;
    int code =
        WITHOUT_GIL(exchange(out.start, out.count, out.type, call->dest, call->send_tag, in.start, in.count, in.type,
                             call->source, call->receive_tag, handle_of_comm(call->self), call->status));
    Py_DECREF(out.array);
    Py_DECREF(in.array);
    return none_unless_failed(code);
}

PyObject *post_buffer(struct message_call *call) {
    struct elements all;
    if (!(call->sent ? read_elements(call->sent, 0, &all) : read_elements(call->target, NPY_ARRAY_WRITEABLE, &all)))
        return NULL;
    PyObject *request = post_message(call, all.array, all.start, all.count, all.type);
    Py_DECREF(all.array);
    return request;
}
