/* Any object with memory, as an address and a size, or as a NumPy array. */
#pragma once
#include "python/state/state.h"

enum reading {
    READING_ERROR, /* raised */
    READING_OK,
    READING_DEVICE,       /* the memory is on a GPU */
    READING_LACKS_COUNTS, /* of a reduce_scatter: the ranks have to gather them */
};

/* Sets a new reference. `name` is for messages. */
enum reading view_array(PyObject *object, const char *name, PyArrayObject **array);

/* An array at the address of a DLPack tensor, on whatever device that is. NULL after an exception. */
PyArrayObject *view_capsule(PyObject *capsule, const char *name);

int view_rare_element(PyArray_Descr *dtype);

static inline int view_element(PyArray_Descr *dtype) {
    /* By NumPy's type numbers. */
    static const uint8_t common[] = {TYPE_BOOL,
                                     TYPE_INT8,
                                     TYPE_UINT8,
                                     TYPE_INT16,
                                     TYPE_UINT16,
                                     TYPE_INT32,
                                     TYPE_UINT32,
                                     sizeof(long) == 8 ? TYPE_INT64 : TYPE_INT32,
                                     sizeof(long) == 8 ? TYPE_UINT64 : TYPE_UINT32,
                                     TYPE_INT64,
                                     TYPE_UINT64,
                                     TYPE_FLOAT32,
                                     TYPE_FLOAT64,
                                     TYPE_LONGDOUBLE,
                                     TYPE_COMPLEX64,
                                     TYPE_COMPLEX128,
                                     TYPE_CLONGDOUBLE};
    return (unsigned)dtype->type_num < sizeof common ? common[dtype->type_num] : view_rare_element(dtype);
}
