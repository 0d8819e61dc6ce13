/* The memory of a buffer argument: sets `base`, `length` and `own`. */
#pragma once
#include "python/buffers/buffer.h"

/* `bare` says that no datatype was given, and `alone` that no count was either. */
enum reading buffer_open(struct buffer *buffer, PyObject *memory, bool bare, bool alone);

bool buffer_check_array(struct buffer *buffer, int element, bool alone);

static inline bool array_has_numbers(PyArrayObject *array, int element) {
    return element != TYPE_OTHER && element != TYPE_BFLOAT16 && PyArray_ISNOTSWAPPED(array);
}

/* For a buffer whose `array` and `bare` are set. False after an exception. */
static inline bool buffer_open_array(struct buffer *buffer, bool alone, size_t *count) {
    PyArrayObject *array = buffer->array;
    struct datatype *own = &buffer->own;
    int needed = NPY_ARRAY_C_CONTIGUOUS | (buffer->written ? NPY_ARRAY_WRITEABLE : 0);
    own->element = view_element(PyArray_DESCR(array));
    if (!(array_has_numbers(array, own->element) && PyArray_CHKFLAGS(array, needed)) &&
        !buffer_check_array(buffer, own->element, alone))
        return false;
    *count = 1;
    for (int k = 0; k < PyArray_NDIM(array); k++)
        *count *= (size_t)PyArray_DIM(array, k);
    own->size = (size_t)(own->extent = own->high = PyArray_ITEMSIZE(array));
    own->low = 0;
    own->dense = true;
    atomic_init(&own->holders, 0);
    buffer->base = (uintptr_t)PyArray_DATA(array);
    buffer->length = *count * own->size;
    return true;
}
