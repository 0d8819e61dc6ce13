#include "python/objects/pickler.h"

#include "python/objects/codec.h"

static PyObject *pickler, *dumps, *loads, *equal_loads, *protocol, *callback, *callback_name, *buffers_name;
static traverseproc traverse;

/* What this thread's innermost dumps is filling. */
static _Thread_local struct filling {
    struct message *message;
    PyObject *numbers; /* a dict with that of each buffer's part, from 1 */
} *filling;

/* In band, pickle gives one object for a buffer that it meets twice. */
static bool add_buffer(PyObject *buffer, enum holder holder, const Py_buffer *view, PyObject *owner) {
    struct message *message = filling->message;
    size_t count = message->envelope.part_count;
    PyObject *number = filling->numbers || (filling->numbers = PyDict_New()) ? PyLong_FromSize_t(count + 1) : NULL;
    PyObject *earlier = number ? PyDict_GetItem(filling->numbers, buffer) : NULL;
    bool done = number && (earlier || count >= UINT16_MAX || !PyDict_SetItem(filling->numbers, buffer, number)) &&
                message_add_part(message, holder, view->buf, earlier ? 0 : (size_t)view->len, owner);
    if (done && earlier)
        message->parts[count].entry.same_as = (uint16_t)PyLong_AsLong(earlier);
    Py_XDECREF(number);
    return done;
}

/* pickle's buffer_callback. The receiver gives loads the bytes or bytearray that it would have made in band. */
static PyObject *take_buffer(PyObject *self, PyObject *buffer) {
    (void)self;
    PyObject *setting = PyObject_GetAttrString(pickler, "THRESHOLD");
    Py_ssize_t threshold = setting ? PyNumber_AsSsize_t(setting, NULL) : -1;
    Py_XDECREF(setting);
    /* Unlike the PickleBuffer, a view of it can't be released by whoever made that. */
    PyObject *owner = PyErr_Occurred() ? NULL : PyMemoryView_FromObject(buffer), *in_band = NULL;
    Py_buffer view;
    if (owner && PyObject_GetBuffer(owner, &view, PyBUF_ANY_CONTIGUOUS) == 0) {
        enum holder holder = view.readonly ? HOLDER_BYTES : HOLDER_BYTEARRAY;
        if (view.len < threshold || add_buffer(buffer, holder, &view, owner))
            in_band = PyBool_FromLong(view.len < threshold);
        PyBuffer_Release(&view);
    }
    Py_XDECREF(owner);
    return in_band;
}

bool pickler_start(PyObject *mpi_pickle, PyObject *standard_dumps, PyObject *standard_loads) {
    static PyMethodDef definition = {"take_buffer", take_buffer, METH_O, NULL};
    pickler = mpi_pickle;
    dumps = standard_dumps;
    loads = standard_loads;
    traverse = PyType_GetSlot(Py_TYPE(pickler), Py_tp_traverse);
    return (protocol = PyLong_FromLong(5)) && (callback = PyCFunction_New(&definition, NULL)) &&
           (callback_name = Py_BuildValue("(N)", PyUnicode_InternFromString("buffer_callback"))) &&
           (buffers_name = Py_BuildValue("(N)", PyUnicode_InternFromString("buffers")));
}

static int match_field(PyObject *field, void *state) {
    int *matched = state;
    field = field == equal_loads ? loads : field;
    *matched = field == (*matched == 0 ? dumps : *matched == 1 ? loads : protocol) ? *matched + 1 : 0;
    return *matched == 3;
}

/* mpi4py shows these three fields only to the garbage collector. Should their order change, every object is pickled. */
bool pickler_is_standard(void) { return traverse && traverse(pickler, match_field, &(int){0}); }

bool pickler_replace_loads(PyObject *equal) {
    if (!pickler_is_standard())
        return true;
    PyObject *none = PyObject_CallMethod(pickler, "__init__", "OOON", dumps, equal_loads = equal, protocol,
                                         PyObject_GetAttrString(pickler, "THRESHOLD"));
    Py_XDECREF(none);
    return none;
}

PyObject *pickler_dumps(PyObject *object) {
    return PyObject_Vectorcall(dumps, (PyObject *[]){object, protocol}, 2, NULL);
}

static PyObject *dump_out_of_band(PyObject *object, struct message *message) {
    struct filling *outer = filling, own = {message, NULL};
    filling = &own;
    PyObject *stream = PyObject_Vectorcall(dumps, (PyObject *[]){object, protocol, callback}, 2, callback_name);
    filling = outer;
    Py_XDECREF(own.numbers);
    return stream;
}

bool pickler_dump(PyObject *object, struct message *message, struct workspace *workspace, bool standard) {
    PyObject *stream =
        standard ? dump_out_of_band(object, message) : PyObject_CallMethod(pickler, "dumps", "(O)", object);
    const char *start = stream ? PyBytes_AsString(stream) : NULL;
    size_t bytes = start ? (size_t)Py_SIZE(stream) : 0;
    bool in_head = bytes <= SHORT_BYTES && !message->parts;
    bool done = start && (in_head || message_add_part(message, HOLDER_STREAM, start, bytes, stream)) &&
                message_set_head(message, workspace, KIND_PICKLE, start, in_head ? bytes : 0);
    Py_XDECREF(stream);
    return done;
}

static PyObject *load_out_of_band(const struct message *message) {
    Py_ssize_t count = message->envelope.part_count - 1;
    PyObject *buffers = PyList_New(count);
    if (!buffers)
        return NULL;
    for (Py_ssize_t k = 0; k < count; k++) {
        Py_ssize_t same_as = message->parts[k].entry.same_as;
        PyList_SetItem(buffers, k, Py_NewRef(message->parts[same_as && same_as <= k ? same_as - 1 : k].owner));
    }
    PyObject *object =
        PyObject_Vectorcall(loads, (PyObject *[]){message->parts[count].owner, buffers}, 1, buffers_name);
    Py_DECREF(buffers);
    return object;
}

/* Takes over the reference to `stream`. */
static PyObject *load_stream(PyObject *stream, bool standard) {
    if (!stream)
        return NULL;
    PyObject *object =
        !Py_SIZE(stream) ? Py_NewRef(Py_None)
        : standard ? PyObject_CallFunctionObjArgs(loads, stream, NULL)
                   : PyObject_CallMethod(pickler, "loads", "(N)",
                                         PyObject_CallFunctionObjArgs((PyObject *)py.raw_buffer_type, stream, NULL));
    Py_DECREF(stream);
    return object;
}

PyObject *pickler_load(const struct message *message, bool standard) {
    bool native = message_is_native(message);
    if (!native && message->envelope.part_count <= 1)
        return load_stream(message->parts ? Py_NewRef(message->parts->owner)
                                          : PyBytes_FromStringAndSize(message->head, message->envelope.head_bytes),
                           standard);
    PyObject *object = (native ? decode : load_out_of_band)(message);
    if (!object || standard)
        return object;
    PyObject *stream = pickler_dumps(object);
    Py_DECREF(object);
    return load_stream(stream, false);
}
