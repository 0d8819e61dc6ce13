#include "python/objects/codec.h"

#include "base/copy.h"
#include "python/objects/reader.h"

static PyObject *get_text(struct reader *reader, PyObject *(*make)(const char *, Py_ssize_t)) {
    uint32_t bytes;
    const char *start = get(reader, &bytes, 4) ? take(reader, bytes) : NULL;
    return start ? make(start, bytes) : NULL;
}

bool decode_numbers(const struct message *message, struct numbers *numbers) {
    struct reader reader = reader_of(message, NULL);
    uint8_t tag;
    return message->envelope.kind == KIND_NUMPY && get(&reader, &tag, 1) &&
           (tag == TAG_SCALAR || (tag & ~TAG_IN_PART) == TAG_ARRAY) && get_numbers(&reader, tag, numbers);
}

/* In the memory at `start`, or if that is NULL in its own. */
static PyArrayObject *new_array(const struct numbers *numbers, char *start) {
    int flags = (numbers->form.fortran ? NPY_ARRAY_F_CONTIGUOUS : 0) | (start ? NPY_ARRAY_WRITEABLE : 0);
    PyArrayObject *array =
        (PyArrayObject *)PyArray_NewFromDescr(&PyArray_Type, PyArray_DescrFromType(numbers->form.type),
                                              numbers->form.dimensions, numbers->shape, NULL, start, flags, NULL);
    if (array && numbers->form.read_only)
        PyArray_CLEARFLAGS(array, NPY_ARRAY_WRITEABLE);
    return array;
}

PyObject *numbers_make(const struct numbers *numbers) {
    npy_clongdouble aligned;
    if (numbers->is_scalar)
        return PyArray_Scalar(memcpy(&aligned, numbers->start, numbers->bytes), numpy_number(numbers->form.type), NULL);
    PyArrayObject *array = new_array(numbers, NULL);
    if (array && numbers->start)
        copy_bytes(PyArray_DATA(array), numbers->start, numbers->bytes, false);
    return (PyObject *)array;
}

PyObject *numbers_view(const struct numbers *numbers, PyObject *owner) {
    PyObject *array = (PyObject *)new_array(numbers, numbers->start);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)))
        Py_CLEAR(array);
    return array;
}

static PyObject *get_numpy(struct reader *reader, int tag) {
    struct numbers numbers;
    if (!get_numbers(reader, tag, &numbers))
        return NULL;
    return tag & TAG_IN_PART ? numbers_view(&numbers, reader->part[-1].owner) : numbers_make(&numbers);
}

static PyObject *get_object(struct reader *reader, int depth);

static PyObject *get_sequence(struct reader *reader, bool is_list, int depth) {
    uint8_t length = 0;
    PyObject *items = get(reader, &length, 1) ? (is_list ? PyList_New : PyTuple_New)(length) : NULL;
    for (Py_ssize_t k = 0; items && k < length; k++) {
        PyObject *item = get_object(reader, depth + 1);
        if (!item || (is_list ? PyList_SetItem : PyTuple_SetItem)(items, k, item))
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *get_dict(struct reader *reader, int depth) {
    uint8_t length = 0;
    PyObject *dict = get(reader, &length, 1) ? PyDict_New() : NULL;
    for (int k = 0; dict && k < length; k += 2) {
        PyObject *key = get_object(reader, depth + 1), *value = key ? get_object(reader, depth + 1) : NULL;
        if (!value || PyDict_SetItem(dict, key, value))
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

static inline PyObject *get_tagged(struct reader *reader, int tag, int depth) {
    const struct part *part;
    long long integer;
    double reals[2];
    uint8_t number;
    switch (tag & ~TAG_KEPT) {
    case TAG_NONE:
        Py_RETURN_NONE;
    case TAG_FALSE:
        Py_RETURN_FALSE;
    case TAG_TRUE:
        Py_RETURN_TRUE;
    case TAG_INT:
        return get(reader, &integer, 8) ? PyLong_FromLongLong(integer) : NULL;
    case TAG_FLOAT:
        return get(reader, reals, 8) ? PyFloat_FromDouble(reals[0]) : NULL;
    case TAG_COMPLEX:
        return get(reader, reals, 16) ? PyComplex_FromDoubles(reals[0], reals[1]) : NULL;
    case TAG_STR:
        return get_text(reader, PyUnicode_FromStringAndSize);
    case TAG_BYTES:
        return get_text(reader, new_bytes);
    case TAG_BYTES | TAG_IN_PART:
        return (part = take_part(reader)) ? Py_NewRef(part->owner) : NULL;
    case TAG_TUPLE:
    case TAG_LIST:
        return get_sequence(reader, (tag & ~TAG_KEPT) == TAG_LIST, depth);
    case TAG_DICT:
        return get_dict(reader, depth);
    case TAG_SCALAR:
    case TAG_ARRAY:
    case TAG_ARRAY | TAG_IN_PART:
        return get_numpy(reader, tag);
    case TAG_AGAIN:
        return get(reader, &number, 1) && number < reader->kept_count ? Py_NewRef(reader->kept[number]) : NULL;
    }
    return NULL;
}

/* NULL with no exception if the bytes make no sense. */
static PyObject *get_object(struct reader *reader, int depth) {
    uint8_t tag = 0;
    PyObject *object = depth <= MOST_DEPTH && get(reader, &tag, 1) ? get_tagged(reader, tag, depth) : NULL;
    if (object && tag & TAG_KEPT && reader->kept_count < MOST_OBJECTS)
        reader->kept[reader->kept_count++] = Py_NewRef(object);
    return object;
}

PyObject *decode(const struct message *message) {
    PyObject *kept[MOST_OBJECTS];
    struct reader reader = reader_of(message, kept);
    PyObject *object = get_object(&reader, 0);
    while (reader.kept_count)
        Py_DECREF(kept[--reader.kept_count]);
    if (!object && !PyErr_Occurred())
        message_garbled();
    return object;
}
