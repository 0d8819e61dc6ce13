#include "python/arrays/rows.h"

#include "base/copy.h"
#include "base/layout.h"
#include "base/reduce.h"
#include "python/buffers/view.h"

enum { KEEP_GIL_BELOW = 64 << 10, CACHE_LINE = 64, ROWS_AHEAD = 24 };

enum move { GATHER_ROWS, SCATTER_ROWS, ADD_ROWS };

/* Row `index[k]` of an array goes with row k of `packed`. */
struct rows {
    char *start, *packed;
    const int64_t *index;
    ptrdiff_t stride;
    size_t count, bytes, length; /* of the index, a row and the array */
};

#define INLINE static inline __attribute__((always_inline))

/* Two moves of a fixed size, which may overlap, cost less than a call that has to look at the size. */
INLINE void copy_row(char *to, const char *from, size_t bytes, size_t move) {
    if (!move) {
        copy_bytes(to, from, bytes, false);
        return;
    }
    memcpy(to, from, move);
    if (bytes != move)
        memcpy(to + bytes - move, from + bytes - move, move);
}

/* The hardware can't guess an index. Short rows need no help, as many of their loads are in flight anyway. */
INLINE void fetch_ahead(struct rows rows, size_t k) {
    if (k + ROWS_AHEAD >= rows.count)
        return;
    uintptr_t row = (uintptr_t)rows.start + (uintptr_t)rows.index[k + ROWS_AHEAD] * (uintptr_t)rows.stride;
    for (size_t offset = 0; offset < rows.bytes && offset < 4 * CACHE_LINE; offset += CACHE_LINE)
        __builtin_prefetch((const char *)(row + offset));
    __builtin_prefetch((const char *)(row + rows.bytes - 1));
}

/* Runs `body` with `row` and `packed` for each index, and returns false at one that is beyond the array. */
#define EACH_ROW(rows, long_rows, body)                                                                                \
    for (size_t k = 0; k < rows.count; k++) {                                                                          \
        if ((size_t)rows.index[k] >= rows.length)                                                                      \
            return false;                                                                                              \
        char *row = rows.start + rows.index[k] * rows.stride, *packed = rows.packed + k * rows.bytes;                  \
        if (long_rows)                                                                                                 \
            fetch_ahead(rows, k);                                                                                      \
        body;                                                                                                          \
    }                                                                                                                  \
    return true

INLINE bool copy_in_moves(struct rows rows, bool gather, size_t move) {
    EACH_ROW(rows, !move || move >= CACHE_LINE,
             copy_row(gather ? packed : row, gather ? row : packed, rows.bytes, move));
}

INLINE bool copy_rows(struct rows rows, bool gather) {
    switch (63 - __builtin_clzll(rows.bytes)) {
    case 0:
        return copy_in_moves(rows, gather, 1);
    case 1:
        return copy_in_moves(rows, gather, 2);
    case 2:
        return copy_in_moves(rows, gather, 4);
    case 3:
        return copy_in_moves(rows, gather, 8);
    case 4:
        return copy_in_moves(rows, gather, 16);
    case 5:
        return copy_in_moves(rows, gather, 32);
    case 6:
        return copy_in_moves(rows, gather, 64);
    default:
        return copy_in_moves(rows, gather, 0);
    }
}

#define DEFINE_ADD(name, type)                                                                                         \
    static bool name(struct rows rows) {                                                                               \
        typedef type __attribute__((aligned(1))) item;                                                                 \
        size_t width = rows.bytes / sizeof(item);                                                                      \
        if (width == 1) {                                                                                              \
            EACH_ROW(rows, false, *(item *)row += *(item *)packed);                                                    \
        }                                                                                                              \
        EACH_ROW(rows, rows.bytes >= CACHE_LINE,                                                                       \
                 _Pragma("omp simd") for (size_t j = 0; j < width; j++)((item *)row)[j] += ((item *)packed)[j]);       \
    }

DEFINE_ADD(add_floats, float)
DEFINE_ADD(add_doubles, double)

static void add_row(char *row, const char *packed, size_t width, int element) {
    if (element_is_half(element))
        reduce_fold(row, (const char *[]){row, packed}, 2, width, element, OP_SUM);
    else
        reduce_pair(row, row, packed, width, element, OP_SUM);
}

static bool add_rows(struct rows rows, int element) {
    /* The general kernels have wider instructions, which repay their call only in long rows. */
    if (rows.bytes < 512 && (element == TYPE_FLOAT32 || element == TYPE_COMPLEX64))
        return add_floats(rows);
    if (rows.bytes < 512 && (element == TYPE_FLOAT64 || element == TYPE_COMPLEX128))
        return add_doubles(rows);
    size_t width = rows.bytes / element_bytes[element];
    EACH_ROW(rows, rows.bytes >= CACHE_LINE, add_row(row, packed, width, element));
}

/* The bytes of a row, or -1 if they aren't adjacent and in order. */
static npy_intp row_bytes(PyArrayObject *array) {
    npy_intp bytes = PyArray_ITEMSIZE(array);
    for (int k = PyArray_NDIM(array) - 1; k > 0; bytes *= PyArray_DIM(array, k--))
        if (PyArray_DIM(array, k) > 1 && PyArray_STRIDE(array, k) != bytes && !PyArray_IS_C_CONTIGUOUS(array))
            return -1;
    return bytes;
}

static bool read_rows(PyObject *const *args, struct rows *rows) {
    if (!PyArray_Check(args[0]) || !PyArray_Check(args[1]) || !PyArray_Check(args[2]))
        return REFUSE(TypeError, "expected three arrays");
    PyArrayObject *array = (PyArrayObject *)args[0], *index = (PyArrayObject *)args[1];
    PyArrayObject *packed = (PyArrayObject *)args[2];
    npy_intp bytes = row_bytes(array);
    if (PyArray_NDIM(array) < 1 || bytes < 0 || PyArray_NDIM(index) != 1 || PyArray_TYPE(index) != NPY_INT64 ||
        !PyArray_ISCARRAY_RO(index) || PyArray_NDIM(packed) != 1 || !PyArray_ISCARRAY(packed) ||
        (__int128)PyArray_DIM(index, 0) * bytes > PyArray_DIM(packed, 0))
        return REFUSE(ValueError, "expected contiguous rows, an index of int64, and bytes for that many rows");
    *rows = (struct rows){.start = PyArray_DATA(array),
                          .packed = PyArray_DATA(packed),
                          .index = PyArray_DATA(index),
                          .stride = PyArray_STRIDE(array, 0),
                          .count = (size_t)PyArray_DIM(index, 0),
                          .bytes = (size_t)bytes,
                          .length = (size_t)PyArray_DIM(array, 0)};
    return true;
}

INLINE PyObject *run(enum move verb, PyObject *const *args, Py_ssize_t count) {
    struct rows rows;
    if (count != (verb == ADD_ROWS ? 4 : 3))
        return PyErr_Format(PyExc_TypeError, "wrong number of arguments");
    if (!read_rows(args, &rows))
        return NULL;
    long element = verb == ADD_ROWS ? PyLong_AsLong(args[3]) : TYPE_INT8;
    if (element <= TYPE_BOOL || element >= TYPE_OTHER)
        return PyErr_Format(PyExc_TypeError, "only numbers can be added");
    if (!rows.count || !rows.bytes)
        Py_RETURN_NONE;
    PyThreadState *thread = rows.count * rows.bytes < KEEP_GIL_BELOW ? NULL : PyEval_SaveThread();
    bool done = verb == ADD_ROWS      ? add_rows(rows, (int)element)
                : verb == GATHER_ROWS ? copy_rows(rows, true)
                                      : copy_rows(rows, false);
    if (thread)
        PyEval_RestoreThread(thread);
    return done ? Py_NewRef(Py_None) : PyErr_Format(PyExc_IndexError, "an index is beyond the array");
}

#define DEFINE_ENTRY(name, verb)                                                                                       \
    static PyObject *name(PyObject *module, PyObject *const *args, Py_ssize_t count) {                                 \
        (void)module;                                                                                                  \
        return run(verb, args, count);                                                                                 \
    }

DEFINE_ENTRY(gather, GATHER_ROWS)
DEFINE_ENTRY(scatter, SCATTER_ROWS)
DEFINE_ENTRY(add, ADD_ROWS)

static PyObject *view(PyObject *module, PyObject *object) {
    (void)module;
    PyArrayObject *array;
    if (!state_ready())
        return NULL;
    if (!PyArray_Check(object) && !PyObject_CheckBuffer(object) &&
        !PyObject_HasAttrString(object, "__dlpack_device__") &&
        !PyObject_HasAttrString(object, "__cuda_array_interface__"))
        return PyErr_Format(PyExc_TypeError, "x must be an array, not %R", Py_TYPE(object));
    enum reading reading = view_array(object, "x", &array);
    if (reading != READING_OK)
        return reading == READING_DEVICE ? Py_NewRef(Py_None) : NULL;
    return Py_BuildValue("Nin", array, view_element(PyArray_DESCR(array)), row_bytes(array));
}

#define FAST(function) (PyCFunction)(void (*)(void)) function, METH_FASTCALL

PyMethodDef row_functions[] = {
    {"view", view, METH_O, NULL}, {"gather", FAST(gather), NULL}, {"scatter", FAST(scatter), NULL},
    {"add", FAST(add), NULL},     {NULL, NULL, 0, NULL},
};
