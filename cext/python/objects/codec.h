/* The encoding of common objects without pickle. Decoding gives what a round trip by pickle's protocol 5 gives.
 *
 * An object is a tag and then:
 *   int, float, complex   its 8 or 16 bytes
 *   str                   a length of 4 bytes, and UTF-8
 *   bytes                 a length of 4 bytes and the bytes, or with TAG_IN_PART nothing
 *   tuple, list, dict     a length of 1 byte, and the items, or keys and values in turn
 *   NumPy scalar          a `struct numpy_form`, and the bytes
 *   array                 a `struct numpy_form`, 8 bytes for each dimension, and unless TAG_IN_PART the bytes
 *   TAG_AGAIN             1 byte: the number of an earlier object among those that were finished with TAG_KEPT */
#pragma once
#include "python/objects/message.h"

enum tag {
    TAG_NONE,
    TAG_FALSE,
    TAG_TRUE,
    TAG_INT,
    TAG_FLOAT,
    TAG_COMPLEX,
    TAG_STR,
    TAG_BYTES,
    TAG_TUPLE,
    TAG_LIST,
    TAG_DICT,
    TAG_SCALAR,
    TAG_ARRAY,
    TAG_AGAIN,
    TAG_IN_PART = 1 << 6,
    TAG_KEPT = 1 << 7,
};

/* Anything larger goes to pickle, which is as fast for builtin objects. So a refusal never wastes much. */
enum { MOST_OBJECTS = 255, MOST_DEPTH = 8 };

enum { MOST_DIMENSIONS = 64 };

struct numpy_form {
    uint8_t type, dimensions;
    uint8_t fortran : 1, read_only : 1, unused : 6;
};

/* NULL unless this is the number of one of NumPy's numeric types. */
static inline PyArray_Descr *numpy_number(int type) {
    static PyArray_Descr *known[NPY_HALF + 1];
    if (!PyTypeNum_ISNUMBER(type))
        return NULL;
    return known[type] ? known[type] : (known[type] = PyArray_DescrFromType(type));
}

/* Whether the number of its type says all about an array's elements. */
static inline bool holds_plain_numbers(PyArrayObject *array) {
    PyArray_Descr *type = PyArray_DESCR(array);
    return PyDataType_ISNUMBER(type) && PyArray_ISNOTSWAPPED(array) && !PyDataType_METADATA(type) &&
           !PyDataType_HASFIELDS(type);
}

/* The types in copyreg's `dispatch_table` are left to pickle. */
void encode_start(PyObject *dispatch_table);

/* False if the object is for pickle. It never raises, and runs no Python code. */
bool encode(PyObject *object, struct message *message, struct workspace *workspace);

/* How many objects the latest `encode` has looked at, also if it has refused. */
int encode_latest_count(void);

/* The result takes over the parts' memory. */
PyObject *decode(const struct message *message);

/* A message that is a single NumPy scalar or array. Its head starts with `description_bytes` of type and shape. */
struct numbers {
    struct numpy_form form;
    bool is_scalar;
    size_t description_bytes, bytes;
    char *start;
    npy_intp shape[MOST_DIMENSIONS];
};

bool decode_numbers(const struct message *message, struct numbers *numbers);

/* A new scalar or array with a copy of the bytes at `start`, or if that is NULL an array with undefined contents. */
PyObject *numbers_make(const struct numbers *numbers);

/* An array in the memory at `start`, which `owner` keeps alive. */
PyObject *numbers_view(const struct numbers *numbers, PyObject *owner);
