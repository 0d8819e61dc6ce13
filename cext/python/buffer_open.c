#include "python/buffer_open.h"

/* The fallback refuses these too, so their words are in Python. */
static bool refuse(const char *function, const struct buffer *buffer, PyArray_Descr *dtype) {
    Py_XDECREF(PyObject_CallMethod(py.support, function, dtype ? "sO" : "s", buffer->name, dtype));
    return false;
}

static bool is_one_character(PyArrayObject *array) {
    return PyArray_ISSTRING(array) && PyArray_ITEMSIZE(array) == (PyArray_TYPE(array) == NPY_UNICODE ? 4 : 1);
}

static bool check_dtype(const struct buffer *buffer, int element) {
    PyArray_Descr *dtype = PyArray_DESCR(buffer->array);
    bool strict = buffer->flags & BUFFER_STRICT;
    if (strict && !buffer->bare)
        return true;
    if (element == TYPE_OTHER && PyDataType_REFCHK(dtype))
        return refuse("refuse_objects", buffer, dtype);
    if (buffer->bare && !PyArray_ISNBO(dtype->byteorder))
        return REFUSE(ValueError,
                      "%s has the byte-swapped dtype %S; convert it with a.astype(a.dtype.newbyteorder('='))",
                      buffer->name, dtype);
    /* mpi4py takes the odd types of DLPack and of GPU arrays for bytes. */
    if (strict && !(buffer->flags & (BUFFER_EXPORTED | BUFFER_UNTOUCHED)) &&
        (element == TYPE_BFLOAT16 || (element == TYPE_OTHER && !is_one_character(buffer->array))))
        return REFUSE(TypeError, "%s has dtype %S, for which MPI has no datatype", buffer->name, dtype);
    return true;
}

/* With a count or a datatype, and in mpi4py, an array is its memory. Alone it is its elements in index order. */
static bool check_order(struct buffer *buffer, bool alone) {
    bool fortran = PyArray_IS_F_CONTIGUOUS(buffer->array);
    if (!alone || buffer->flags & BUFFER_STRICT)
        return fortran ||
               REFUSE(ValueError,
                      "%s is not contiguous, so a count or datatype can't describe it; pass the array alone, or a copy",
                      buffer->name);
    if (fortran && buffer->flags & BUFFER_CUT)
        return refuse("refuse_fortran_order", buffer, NULL);
    buffer->strided = buffer->array;
    buffer->array = (PyArrayObject *)(buffer->flags & BUFFER_UNTOUCHED
                                          ? Py_NewRef((PyObject *)buffer->strided)
                                          : PyArray_NewLikeArray(buffer->strided, NPY_CORDER, NULL, 0));
    return buffer->array;
}

static bool check_writable(const struct buffer *buffer, bool writable) {
    return writable || !(buffer->flags & BUFFER_WRITTEN) || refuse("refuse_read_only", buffer, NULL);
}

bool buffer_check_array(struct buffer *buffer, int element, bool alone) {
    return check_dtype(buffer, element) && check_writable(buffer, PyArray_ISWRITEABLE(buffer->array)) &&
           (PyArray_IS_C_CONTIGUOUS(buffer->array) || check_order(buffer, alone));
}

/* By mpi4py's table of formats. False, with no exception, if that lacks it. */
static bool read_format(struct buffer *buffer) {
    const char *format = buffer->view.format ? buffer->view.format : "B";
    format += *format == '@' || *format == (PY_LITTLE_ENDIAN ? '<' : '>');
    PyObject *code = PyUnicode_FromString(format);
    const struct datatype *type = code ? datatype_of(code, buffer->name) : NULL;
    Py_XDECREF(code);
    PyErr_Clear();
    if (type)
        buffer_set_own(buffer, type->size, type->element);
    return type && (buffer->flags & BUFFER_STRICT || (Py_ssize_t)type->size == buffer->view.itemsize);
}

/* Reads a contiguous buffer as mpi4py does. False, with no exception, for what is left to NumPy. */
static bool open_contiguous(struct buffer *buffer, PyObject *memory, bool alone) {
    int order = alone && !(buffer->flags & BUFFER_STRICT) ? PyBUF_C_CONTIGUOUS : PyBUF_ANY_CONTIGUOUS;
    int access = buffer->flags & BUFFER_WRITTEN ? PyBUF_WRITABLE : 0;
    if (PyObject_GetBuffer(memory, &buffer->view, order | access | (buffer->bare ? PyBUF_FORMAT : 0)) < 0) {
        PyErr_Clear();
        buffer->view.obj = NULL;
        return false;
    }
    buffer->base = (uintptr_t)buffer->view.buf;
    buffer->length = (size_t)buffer->view.len;
    if (!buffer->bare || read_format(buffer))
        return true;
    PyBuffer_Release(&buffer->view);
    return false;
}

enum outcome buffer_open(struct buffer *buffer, PyObject *memory, bool bare, bool alone) {
    size_t count;
    buffer->bare = bare;
    if (!bare && (memory == Py_None || memory == py.bottom)) {
        buffer->flags |= BUFFER_ABSOLUTE;
        buffer->base = buffer->length = 0;
        return OUTCOME_OK;
    }
    if (PyArray_Check(memory)) {
        buffer->array = (PyArrayObject *)Py_NewRef(memory);
        return buffer_open_array(buffer, alone, &count);
    }
    enum outcome outcome = view_locate(memory);
    if (outcome != OUTCOME_OK || (PyObject_CheckBuffer(memory) && open_contiguous(buffer, memory, alone)))
        return outcome;
    if ((outcome = view_array(memory, buffer->name, &buffer->array)) != OUTCOME_OK)
        return outcome;
    buffer->flags |= PyObject_HasAttrString(memory, "__dlpack__") ? BUFFER_EXPORTED : 0;
    if (!buffer_open_array(buffer, alone, &count))
        return OUTCOME_ERROR;
    if (buffer->flags & BUFFER_STRICT && (buffer->own.element == TYPE_OTHER || buffer->own.element == TYPE_BFLOAT16))
        buffer_set_own(buffer, 1, TYPE_UINT8);
    return OUTCOME_OK;
}
