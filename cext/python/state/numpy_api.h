/* NumPy's C API, taken at its first use. A program that does without NumPy doesn't pay for it, and one that sets
 * OMP_NUM_THREADS before importing it is obeyed. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define NPY_NO_DEPRECATED_API NPY_1_25_API_VERSION
#define NPY_TARGET_VERSION NPY_1_25_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL acoll_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

/* Whether the program has imported NumPy. If not, no object is one of NumPy's. */
bool numpy_find(void);
/* Imports NumPy if need be. It ends the process if that fails, since a use of the API can't. */
void **numpy_import(void);

static inline bool numpy_present(void) { return __builtin_expect(acoll_numpy != NULL, 1) || numpy_find(); }

#undef PyArray_API
#undef PyArray_Check
#undef PyArray_CheckExact
#undef PyArray_IsScalar
#define PyArray_API (__builtin_expect(acoll_numpy != NULL, 1) ? acoll_numpy : numpy_import())
#define PyArray_Check(object) (numpy_present() && PyObject_TypeCheck(object, &PyArray_Type))
#define PyArray_CheckExact(object) (numpy_present() && Py_IS_TYPE((PyObject *)(object), &PyArray_Type))
#define PyArray_IsScalar(object, kind) (numpy_present() && PyObject_TypeCheck(object, &Py##kind##ArrType_Type))
