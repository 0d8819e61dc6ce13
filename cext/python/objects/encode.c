#include "python/objects/codec.h"

#include "base/copy.h"

/* Within a container, copying an array along with the head is cheaper than another round of messages, up to here. */
enum { NESTED_BYTES = 32 << 10, HEAD_BYTES = 256 << 10 };

static PyObject *reducers;
static int latest_count;

void encode_start(PyObject *dispatch_table) { reducers = dispatch_table; }

int encode_latest_count(void) { return latest_count; }

/* The head grows at the workspace's `next`. */
struct writer {
    struct message *message;
    struct workspace *workspace;
    size_t bytes;
    int objects, kept_count;
    bool has_numpy;
    PyObject *kept[MOST_OBJECTS];
};

static inline char *extend(struct writer *writer, size_t bytes) {
    struct workspace *workspace = writer->workspace;
    const char *head = workspace->next;
    if (writer->bytes + bytes > (size_t)(workspace->end - head)) {
        if (!workspace_reserve(workspace, 2 * writer->bytes + bytes))
            return NULL;
        memcpy(workspace->next, head, writer->bytes);
    }
    writer->bytes += bytes;
    return workspace->next + writer->bytes - bytes;
}

static inline bool put(struct writer *writer, const void *start, size_t bytes) {
    char *room = extend(writer, bytes);
    if (room)
        copy_bytes(room, start, bytes, false);
    return room;
}

static inline bool put_byte(struct writer *writer, int value) { return put(writer, &(uint8_t){(uint8_t)value}, 1); }

static bool fits_head(const struct writer *writer, size_t bytes, int depth) {
    return bytes <= SHORT_BYTES || (depth && bytes <= NESTED_BYTES && writer->bytes < HEAD_BYTES);
}

static bool put_text(struct writer *writer, int tag, const char *start, size_t bytes) {
    return put_byte(writer, tag) && put(writer, &(uint32_t){(uint32_t)bytes}, 4) && put(writer, start, bytes);
}

static bool put_str(struct writer *writer, PyObject *text) {
    Py_ssize_t bytes;
    const char *start = PyUnicode_GetLength(text) <= SHORT_BYTES ? PyUnicode_AsUTF8AndSize(text, &bytes) : NULL;
    return start && put_text(writer, TAG_STR, start, (size_t)bytes);
}

static bool put_bytes(struct writer *writer, PyObject *object, int depth) {
    const char *start = PyBytes_AsString(object);
    size_t bytes = (size_t)Py_SIZE(object);
    if (fits_head(writer, bytes, depth))
        return put_text(writer, TAG_BYTES, start, bytes);
    return put_byte(writer, TAG_BYTES | TAG_IN_PART) &&
           message_add_part(writer->message, HOLDER_BYTES, start, bytes, object);
}

/* NumPy pickles a type by its size, so `long long` comes back as `long`. */
static uint8_t pickled_type(int type) {
    return (uint8_t)(type == NPY_LONGLONG ? NPY_LONG : type == NPY_ULONGLONG ? NPY_ULONG : type);
}

static bool put_scalar(struct writer *writer, PyObject *scalar) {
    static int type = NPY_DOUBLE; /* most likely the last one */
    for (int k = 0; numpy_number(type)->typeobj != Py_TYPE(scalar); k++) {
        if (k > NPY_HALF)
            return false;
        if (numpy_number(k))
            type = k;
    }
    npy_clongdouble value;
    PyArray_ScalarAsCtype(scalar, &value);
    return put_byte(writer, TAG_SCALAR) &&
           put(writer, &(struct numpy_form){.type = pickled_type(type)}, sizeof(struct numpy_form)) &&
           put(writer, &value, (size_t)PyDataType_ELSIZE(numpy_number(type)));
}

static bool put_contiguous(struct writer *writer, PyArrayObject *array, int depth) {
    struct numpy_form form = {pickled_type(PyArray_TYPE(array)), (uint8_t)PyArray_NDIM(array),
                              !PyArray_IS_C_CONTIGUOUS(array), !PyArray_ISWRITEABLE(array), 0};
    size_t bytes = (size_t)PyArray_NBYTES(array);
    bool in_head = fits_head(writer, bytes, depth);
    return put_byte(writer, in_head ? TAG_ARRAY : TAG_ARRAY | TAG_IN_PART) && put(writer, &form, sizeof form) &&
           (!form.dimensions || put(writer, PyArray_DIMS(array), form.dimensions * sizeof(npy_intp))) &&
           (in_head ? put(writer, PyArray_DATA(array), bytes)
                    : message_add_part(writer->message, HOLDER_ARRAY, PyArray_DATA(array), bytes, (PyObject *)array));
}

/* Whether the order of a transposed array's axes survives pickle depends on NumPy's version. */
static bool may_be_transposed(PyArrayObject *array) {
    npy_intp span = PyArray_ITEMSIZE(array);
    for (int k = 0; k < PyArray_NDIM(array); k++)
        span += (PyArray_DIM(array, k) - 1) * PyArray_STRIDE(array, k);
    return span == PyArray_NBYTES(array);
}

static bool put_array(struct writer *writer, PyArrayObject *array, int depth) {
    if (!holds_plain_numbers(array))
        return false;
    if (PyArray_IS_C_CONTIGUOUS(array) || PyArray_IS_F_CONTIGUOUS(array))
        return put_contiguous(writer, array, depth);
    /* The copy may release the GIL, and a container's items are only borrowed. */
    PyObject *copy = depth || may_be_transposed(array) ? NULL : PyArray_NewCopy(array, NPY_CORDER);
    bool done = copy && put_contiguous(writer, (PyArrayObject *)copy, depth);
    Py_XDECREF(copy);
    return done;
}

static bool put_object(struct writer *writer, PyObject *object, int depth);

static bool put_length(struct writer *writer, int tag, Py_ssize_t length, int depth) {
    return depth < MOST_DEPTH && length <= MOST_OBJECTS - writer->objects && put_byte(writer, tag) &&
           put_byte(writer, (int)length);
}

static bool put_sequence(struct writer *writer, int tag, PyObject *items, int depth) {
    bool done = put_length(writer, tag, Py_SIZE(items), depth);
    for (Py_ssize_t k = 0; done && k < Py_SIZE(items); k++)
        done = put_object(writer, (tag == TAG_LIST ? PyList_GetItem : PyTuple_GetItem)(items, k), depth + 1);
    return done;
}

static bool put_dict(struct writer *writer, PyObject *dict, int depth) {
    bool done = put_length(writer, TAG_DICT, 2 * PyDict_Size(dict), depth);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; done && PyDict_Next(dict, &at, &key, &value);)
        done = put_object(writer, key, depth + 1) && put_object(writer, value, depth + 1);
    return done;
}

/* An object whose identity pickle preserves. */
static bool put_distinct(struct writer *writer, PyObject *object, int depth) {
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyUnicode_Type)
        return put_str(writer, object);
    if (type == &PyTuple_Type || type == &PyList_Type)
        return put_sequence(writer, type == &PyList_Type ? TAG_LIST : TAG_TUPLE, object, depth);
    if (type == &PyDict_Type)
        return put_dict(writer, object, depth);
    if (type == &PyBytes_Type)
        return put_bytes(writer, object, depth);
    if (type == &PyComplex_Type)
        return put_byte(writer, TAG_COMPLEX) &&
               put(writer, (double[]){PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)}, 16);
    writer->has_numpy = true;
    if (PyArray_CheckExact(object))
        return !PyDict_GetItem(reducers, (PyObject *)type) && put_array(writer, (PyArrayObject *)object, depth);
    return PyArray_IsScalar(object, Generic) && put_scalar(writer, object) &&
           !PyDict_GetItem(reducers, (PyObject *)type);
}

/* An object is kept only once it is finished, so a cycle runs into MOST_DEPTH. */
static bool put_shared(struct writer *writer, PyObject *object, int depth) {
    for (int k = 0; k < writer->kept_count; k++)
        if (writer->kept[k] == object)
            return put_byte(writer, TAG_AGAIN) && put_byte(writer, k);
    size_t at = writer->bytes;
    if (!put_distinct(writer, object, depth))
        return false;
    writer->workspace->next[at] |= (char)TAG_KEPT;
    writer->kept[writer->kept_count++] = object;
    return true;
}

static bool put_object(struct writer *writer, PyObject *object, int depth) {
    if (++writer->objects > MOST_OBJECTS)
        return false;
    if (PyFloat_CheckExact(object))
        return put_byte(writer, TAG_FLOAT) && put(writer, &(double){PyFloat_AsDouble(object)}, 8);
    if (PyLong_CheckExact(object)) {
        int overflow;
        long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow && put_byte(writer, TAG_INT) && put(writer, &value, 8);
    }
    if (object == Py_None || PyBool_Check(object))
        return put_byte(writer, object == Py_None ? TAG_NONE : object == Py_True ? TAG_TRUE : TAG_FALSE);
    return (depth && Py_REFCNT(object) > 1 ? put_shared : put_distinct)(writer, object, depth);
}

bool encode(PyObject *object, struct message *message, struct workspace *workspace) {
    struct writer writer; /* not cleared, for the size of `kept` */
    writer.message = message;
    writer.workspace = workspace;
    writer.bytes = 0;
    writer.objects = writer.kept_count = 0;
    writer.has_numpy = false;
    bool done = put_object(&writer, object, 0);
    latest_count = writer.objects;
    if (done && extend(&writer, message_table_bytes(message))) {
        message_seal(message, workspace, writer.has_numpy ? KIND_NUMPY : KIND_BUILTIN,
                     writer.bytes - message_table_bytes(message));
        return true;
    }
    PyErr_Clear();
    message_clear(message);
    return false;
}
