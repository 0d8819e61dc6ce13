/* The memory of a buffer argument: sets `base` and `length`, and for a bare one `own`. */
#pragma once
#include "python/buffer.h"

/* `bare` says that no datatype was given, and `alone` that no count was either. */
enum outcome buffer_open(struct buffer *buffer, PyObject *memory, bool bare, bool alone);

bool buffer_check_array(struct buffer *buffer, int element, bool alone);

static inline void buffer_set_own(struct buffer *buffer, size_t size, int element) {
    buffer->own.size = size;
    buffer->own.extent = buffer->own.high = (ptrdiff_t)size;
    buffer->own.low = 0;
    buffer->own.element = element;
    buffer->own.dense = true;
}

/* For a buffer whose `array` and `bare` are set. False after an exception. */
static inline bool buffer_open_array(struct buffer *buffer, bool alone, size_t *count) {
    PyArrayObject *array = buffer->array;
    int element = view_element(PyArray_DESCR(array));
    int needed = NPY_ARRAY_C_CONTIGUOUS | (buffer->flags & BUFFER_WRITTEN ? NPY_ARRAY_WRITEABLE : 0);
    bool plain = element != TYPE_OTHER && element != TYPE_BFLOAT16 && PyArray_ISNOTSWAPPED(array);
    if (!(plain && PyArray_CHKFLAGS(array, needed)) && !buffer_check_array(buffer, element, alone))
        return false;
    *count = 1;
    for (int k = 0; k < PyArray_NDIM(array); k++)
        *count *= (size_t)PyArray_DIM(array, k);
    buffer_set_own(buffer, (size_t)PyArray_ITEMSIZE(array), element);
    buffer->base = (uintptr_t)PyArray_DATA(buffer->array);
    buffer->length = *count * buffer->own.size;
    return true;
}
