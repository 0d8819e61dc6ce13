#include "python/buffers/buffer_open.h"

#include "mpi/shape.h"

/* The fallback refuses these too, so their words are in Python. */
static bool refuse(const char *function, const struct buffer *buffer, PyArray_Descr *dtype) {
    Py_XDECREF(call_back(function, dtype ? "(sO)" : "(s)", buffer->name, dtype));
    return false;
}

/* With a count or a datatype, an array is its memory. Alone it is its elements in index order. */
static bool check_order(struct buffer *buffer, bool alone) {
    bool fortran = PyArray_IS_F_CONTIGUOUS(buffer->array);
    if (!alone)
        return fortran ||
               REFUSE(ValueError,
                      "%s is not contiguous, so a count or datatype can't describe it; pass the array alone, or a copy",
                      buffer->name);
    return fortran && buffer->cut ? refuse("refuse_fortran_order", buffer, NULL) : (buffer->strided = true);
}

bool buffer_check_array(struct buffer *buffer, int element, bool alone) {
    PyArray_Descr *dtype = PyArray_DESCR(buffer->array);
    if (element == TYPE_OTHER && PyDataType_REFCHK(dtype))
        return refuse("refuse_objects", buffer, dtype);
    if (buffer->bare && !PyArray_ISNBO(dtype->byteorder))
        return REFUSE(ValueError,
                      "%s has the byte-swapped dtype %S; convert it with a.astype(a.dtype.newbyteorder('='))",
                      buffer->name, dtype);
    if (buffer->written && !PyArray_ISWRITEABLE(buffer->array))
        return refuse("refuse_read_only", buffer, NULL);
    return PyArray_IS_C_CONTIGUOUS(buffer->array) || check_order(buffer, alone);
}

enum reading buffer_open(struct buffer *buffer, PyObject *memory, bool bare, bool alone) {
    size_t count;
    buffer->bare = bare;
    buffer->base = buffer->length = 0;
    if (!bare && (memory == Py_None || memory == py.bottom))
        return READING_OK;
    enum reading reading = view_array(memory, buffer->name, &buffer->array);
    buffer->raw = memory != (PyObject *)buffer->array && PyObject_TypeCheck(memory, py.raw_buffer_type);
    return reading == READING_OK ? buffer_open_array(buffer, alone, &count) : reading;
}

static bool outline_array(struct datatype *type, PyArrayObject *array, size_t skip, size_t bytes) {
    struct region region = region_of(NULL, (size_t)(type->high = PyArray_ITEMSIZE(array)));
    for (int k = PyArray_NDIM(array); k-- > 0;) {
        ptrdiff_t reach = (PyArray_DIM(array, k) - 1) * PyArray_STRIDE(array, k);
        *(reach < 0 ? &type->low : &type->high) += reach;
        if (!shape_repeat(type, &region, (size_t)PyArray_DIM(array, k), PyArray_STRIDE(array, k)))
            return false;
    }
    type->extent = (ptrdiff_t)(type->size = bytes);
    return (bytes == region.bytes || shape_narrow(type, &region, skip, bytes)) && shape_adopt(type, &region);
}

bool buffer_follow_strides(struct buffer *buffer) {
    if (!(buffer->outline = PyMem_Calloc((size_t)buffer->part_count, sizeof *buffer->outline)))
        return PyErr_NoMemory();
    for (int k = 0; k < buffer->part_count; k++) {
        struct items *part = &buffer->parts[k];
        buffer->outline[k].element = buffer->own.element;
        if (!outline_array(&buffer->outline[k], buffer->array, part->address - buffer->base, items_bytes(part)))
            return PyErr_NoMemory();
        *part = (struct items){buffer->base, 1, &buffer->outline[k]};
    }
    return true;
}

void buffer_drop_outline(struct buffer *buffer) {
    for (int k = 0; k < buffer->part_count; k++)
        shape_free(&buffer->outline[k]);
    PyMem_Free(buffer->outline);
}
