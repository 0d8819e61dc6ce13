/* Any object with memory, as a NumPy array. */
#pragma once
#include "python/state.h"

enum outcome {
    OUTCOME_ERROR, /* raised; a wrapped communicator leaves such a call to mpi4py */
    OUTCOME_OK,
    OUTCOME_DEVICE,  /* the memory is on a GPU */
    OUTCOME_REFUSED, /* raised, but mpi4py would hand such a call to the library */
};

/* Sets a new reference, and what its elements are. `name` is for messages. */
enum outcome view_open_other(PyObject *object, const char *name, PyArrayObject **array, int *element);

/* A contiguous buffer as plain bytes, whatever its format. NULL, with no exception, for anything else. */
PyArrayObject *view_bytes(PyObject *object);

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

static inline enum outcome view_open(PyObject *object, const char *name, PyArrayObject **array, int *element) {
    if (!PyArray_Check(object))
        return view_open_other(object, name, array, element);
    Py_INCREF(object);
    *array = (PyArrayObject *)object;
    *element = view_element(PyArray_DESCR(*array));
    return OUTCOME_OK;
}
