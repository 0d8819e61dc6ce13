#include "python/messages/methods.h"

#include "python/calls/method.h"
#include "python/messages/buffers.h"
#include "python/messages/load.h"
#include "python/messages/objects.h"
#include "python/objects/methods.h"
#include "python/objects/pickler.h"

enum parameter { SENT, DEST, SEND_TAG, TARGET, SOURCE, RECEIVE_TAG, STATUS, PARAMETERS };

#define TO(what) SENT, {what, "dest", "tag"}
#define BOTH_WAYS(what) SENT, {what, "dest", "sendtag", "recvbuf", "source", "recvtag", "status"}

static struct message_method {
    const char *name, *function_name;
    fast_path *serve;
    enum parameter first;
    const char *spellings[PARAMETERS];

    void *function;
    int count;
    PyObject *keywords[PARAMETERS];
} methods[] = {
#define ROW(...)                                                                                                       \
    {                                                                                                                  \
        __VA_ARGS__, NULL, 0, { NULL }                                                                                 \
    }
    ROW("Comm.Send", "MPI_Send", send_buffer, TO("buf")),
    ROW("Comm.Isend", "MPI_Isend", post_buffer, TO("buf")),
    ROW("Comm.Recv", "MPI_Recv", receive_buffer, TARGET, {"buf", "source", "tag", "status"}),
    ROW("Comm.Irecv", "MPI_Irecv", post_buffer, TARGET, {"buf", "source", "tag"}),
    ROW("Comm.Sendrecv", "MPI_Sendrecv", exchange_buffers, BOTH_WAYS("sendbuf")),
    ROW("Comm.send", "MPI_Send", send_object, TO("obj")),
    ROW("Comm.ssend", "MPI_Ssend", send_object, TO("obj")),
    ROW("Comm.bsend", "MPI_Bsend", send_object, TO("obj")),
    ROW("Comm.isend", "MPI_Isend", post_object, TO("obj")),
    ROW("Comm.issend", "MPI_Issend", post_object, TO("obj")),
    ROW("Comm.recv", NULL, receive_object, TARGET, {"buf", "source", "tag", "status"}),
    ROW("Comm.sendrecv", "MPI_Isend", receive_object, BOTH_WAYS("sendobj")),
    ROW("Message.recv", NULL, receive_matched, STATUS, {"status"}),
};

/* A name that isn't interned is left to mpi4py. */
static bool read_keyword(const struct message_method *method, PyObject *name, PyObject *value, PyObject **values) {
    for (int k = 0; k < method->count; k++)
        if (method->keywords[k] == name)
            return !values[k] && (values[k] = value);
    return false;
}

static inline bool read_int(PyObject *object, int otherwise, int *number) {
    long value = object ? PyLong_AsLong(object) : otherwise;
    if (object && value == -1 && PyErr_Occurred())
        return PyErr_Clear(), false;
    return (*number = (int)value) == value;
}

static bool read_status(PyObject *object, struct message_call *call) {
    bool wanted = or_none(object) != Py_None;
    call->status = wanted ? handle_in(object) : &call->unwanted;
    return !wanted || PyObject_TypeCheck(object, mpi4py.status_type);
}

/* False for anything unusual, with no exception. */
static bool read_call(const struct message_method *method, const struct invocation *in, struct message_call *call) {
    PyObject *values[PARAMETERS] = {NULL};
    call->function = method->function;
    call->self = *in->args;
    if (in->count - 1 > method->count ||
        !(method->first == STATUS ? Py_IS_TYPE(call->self, mpi4py.message_type) : is_mpi_comm(call->self)))
        return false;
    for (Py_ssize_t k = 1; k < in->count; k++)
        values[method->first + k - 1] = in->args[k];
    for (Py_ssize_t k = 0; in->names && k < Py_SIZE(in->names); k++)
        if (!read_keyword(method, PyTuple_GetItem(in->names, k), in->args[in->count + k], values + method->first))
            return false;
    call->sent = values[SENT];
    call->target = values[TARGET];
    return (method->first != SENT || (values[SENT] && values[DEST])) && read_int(values[DEST], 0, &call->dest) &&
           read_int(values[SEND_TAG], 0, &call->send_tag) &&
           read_int(values[SOURCE], mpi4py.any_source, &call->source) &&
           read_int(values[RECEIVE_TAG], mpi4py.any_tag, &call->receive_tag) && read_status(values[STATUS], call);
}

/* Once Python is ending, looking for NumPy is no longer safe. */
static inline bool may_serve(void) { return Py_IsInitialized(); }

static PyObject *serve(const struct invocation *in, int number) {
    const struct message_method *method = &methods[number];
    struct message_call call;
    PyObject *result = may_serve() && read_call(method, in, &call) ? method->serve(&call) : NULL;
    return result || PyErr_Occurred() ? result : method_pass(in);
}

static PyObject *message_method(PyObject *module, PyObject *args) {
    (void)module;
    const char *name;
    PyObject *original;
    if (!PyArg_ParseTuple(args, "sO", &name, &original))
        return NULL;
    for (struct message_method *method = methods; method < methods + sizeof methods / sizeof *methods; method++) {
        if (strcmp(method->name, name))
            continue;
        method->function = method->function_name ? library_function(method->function_name) : NULL;
        for (; method->count < PARAMETERS && method->spellings[method->count]; method->count++)
            if (!(method->keywords[method->count] = PyUnicode_InternFromString(method->spellings[method->count])))
                return NULL;
        return method_create(&(struct replacement){method->name, serve, (int)(method - methods)}, original);
    }
    Py_RETURN_NONE;
}

static PyObject *loads(PyObject *otherwise, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    PyObject *object = NULL;
    Py_buffer view;
    if (count == 1 && !names && may_serve() && !PyObject_GetBuffer(args[0], &view, PyBUF_SIMPLE)) {
        object = view.len ? pickle_load(view.buf, (size_t)view.len, NULL) : NULL;
        PyBuffer_Release(&view);
    }
    if (object)
        return object;
    PyErr_Clear();
    return PyObject_Vectorcall(otherwise, args, (size_t)count, names);
}

static PyObject *fast_loads(PyObject *module, PyObject *otherwise) {
    (void)module;
    static PyMethodDef definition = {"loads", FAST_WITH_KEYWORDS(loads), NULL};
    return PyCFunction_New(&definition, otherwise);
}

static PyObject *start_messages(PyObject *module, PyObject *facts) {
    PyObject *request, *own_loads;
    if (!state_load() || !objects_start() ||
        !PyArg_ParseTuple(Py_NewRef(facts), "OniiipO!OOO", &request, &mpi4py.kept_at, &mpi4py.any_source,
                          &mpi4py.any_tag, &mpi4py.proc_null, &mpi4py.matches, &PyTuple_Type, &mpi4py.datatypes,
                          &mpi4py.loads, &mpi4py.status_type, &mpi4py.message_type))
        return NULL;
    if (*kept_by(request) != Py_None)
        Py_RETURN_FALSE;
    mpi4py.most_count = mpi_symbol("MPI_Send_c") ? INT64_MAX : INT_MAX;
    find_object_functions();
    /* Every other way to receive an object ends in MPI.pickle, such as the `wait` for an `irecv`. */
    return (own_loads = fast_loads(module, mpi4py.loads)) && pickler_replace_loads(own_loads) ? Py_NewRef(Py_True)
                                                                                              : NULL;
}

PyMethodDef message_functions[] = {
    {"start_messages", start_messages, METH_VARARGS, NULL},
    {"message_method", message_method, METH_VARARGS,
     "message_method(name, original)\n--\n\nThe stand-in for a method such as Comm.send, or None."},
    {"fast_loads", fast_loads, METH_O,
     "fast_loads(otherwise)\n--\n\nA loads that reads acoll's own pickles, and hands any other call on."},
    {NULL, NULL, 0, NULL},
};
