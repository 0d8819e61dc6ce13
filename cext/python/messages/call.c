#include "python/messages/call.h"

#include <dlfcn.h>
#include <stdio.h>

struct mpi4py mpi4py;

void *library_function(const char *name) {
    char large[64];
    snprintf(large, sizeof large, "%s_c", name);
    if (mpi_symbol(large))
        name = large;
    void *function = dlsym(RTLD_DEFAULT, name);
    return function ? function : mpi_symbol(name);
}

PyObject *post_message(const struct message_call *call, PyObject *owner, const void *start, int64_t count,
                       mpi_handle type) {
    post_function *post = call->function;
    int peer = call->sent ? call->dest : call->source, tag = call->sent ? call->send_tag : call->receive_tag;
    PyObject *request = py.request_new(mpi.is.null_request);
    if (!request)
        return NULL;
    keep(request, owner);
    int code = WITHOUT_GIL(post(start, count, type, peer, tag, handle_of_comm(call->self), handle_in(request)));
    if (!code)
        return request;
    Py_DECREF(request);
    return none_unless_failed(code);
}

PyObject *none_unless_failed(int code) {
    if (!code)
        Py_RETURN_NONE;
    PyObject *number = PyLong_FromLong(code);
    if (number)
        PyErr_SetObject(py.mpi_exception, number);
    Py_XDECREF(number);
    return NULL;
}
