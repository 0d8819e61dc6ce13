/* One buffer argument, in mpi4py's grammar. Reading it touches none of its data. */
#pragma once
#include "mpi/datatype.h"
#include "python/buffers/view.h"

struct buffer {
    const char *name;
    bool written, cut; /* the second says that it holds a block per rank */

    uintptr_t base;
    size_t length;
    PyArrayObject *array; /* holds the memory, unless that is None or MPI.BOTTOM */
    struct items *parts;  /* one, or in the v and w forms one per rank */
    int part_count;
    bool bare;                /* no datatype was given */
    bool raw;                 /* an MPI.buffer, which may have any address */
    bool strided;             /* until buffer_follow_strides, the parts are those of a contiguous copy */
    struct items whole;       /* the one part */
    struct datatype own;      /* of the array's elements */
    struct datatype *outline; /* of each part of a strided array */
    PyObject *given_type;     /* borrowed from the caller's list */
};

static inline void buffer_init(struct buffer *buffer, const char *name, bool written) {
    buffer->name = name;
    buffer->written = written;
    buffer->array = NULL;
    buffer->parts = &buffer->whole;
    buffer->part_count = 0;
    buffer->strided = buffer->raw = false;
    buffer->outline = NULL;
}

/* Whether it means the same to acoll and to mpi4py, and is on the host: a C-ordered NumPy array, or no memory. */
bool buffer_is_plain(PyObject *spec);

/* For one that is plain. Some libraries have no such datatype. */
bool buffer_has_halves(PyObject *spec);

bool buffer_may_be_on_device(PyObject *spec);

/* Whether it is a list like [MPI.IN_PLACE, count, datatype], which mpi4py hands on as MPI_IN_PLACE. */
bool buffer_lists_in_place(PyObject *spec);

/* `blocks` equal blocks. */
enum reading buffer_read(struct buffer *buffer, PyObject *spec, size_t blocks);
enum reading buffer_read_v(struct buffer *buffer, PyObject *spec, int size);
enum reading buffer_read_w(struct buffer *buffer, PyObject *spec, int size);

/* The datatype that mpi4py would give the library for a buffer of one part, or NULL if it knows of none. */
const struct datatype *buffer_datatype(const struct buffer *buffer);

/* An integer for each rank, from a sequence. */
bool buffer_read_list(const char *name, PyObject *object, const char *what, bool signed_ok, Py_ssize_t *values,
                      int size);

/* Makes each part of a strided array one item of a datatype of its own. False after an exception. */
bool buffer_follow_strides(struct buffer *buffer);
void buffer_drop_outline(struct buffer *buffer);

static inline void buffer_close(struct buffer *buffer) {
    Py_XDECREF((PyObject *)buffer->array);
    if (buffer->outline)
        buffer_drop_outline(buffer);
    if (buffer->parts != &buffer->whole)
        PyMem_Free(buffer->parts);
}
