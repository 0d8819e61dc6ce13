/* One buffer argument, in mpi4py's grammar. Read it, then flatten or cut it; after the call finish it; always close it.
 */
#pragma once
#include "python/datatype.h"
#include "python/view.h"

enum {
    BUFFER_WRITTEN = 1,
    BUFFER_STRICT = 2,    /* accept only what mpi4py does */
    BUFFER_CUT = 4,       /* it holds a block per rank */
    BUFFER_UNTOUCHED = 8, /* it is only described, and its data stays where it is */
    BUFFER_ABSOLUTE = 16, /* its memory is None or MPI.BOTTOM */
    BUFFER_EXPORTED = 32, /* its memory came by DLPack */
};

struct buffer {
    const char *name;
    int flags;
    uintptr_t base;
    size_t length;
    PyArrayObject *array;   /* holds the memory, or else `view` does */
    PyArrayObject *strided; /* the caller's array, when `array` is a contiguous stand-in */
    struct items *parts;    /* one, or in the v and w forms one per rank; the same allocation holds `regions` */
    int part_count;
    struct region *regions;
    char *packed;
    struct datatype *detached; /* its own copy of each part's datatype */
    bool packs_all;
    bool bare;            /* no datatype was given */
    struct items whole;   /* the one part */
    struct datatype own;  /* of the array's elements */
    PyObject *given_type; /* borrowed from the caller's list */
    Py_buffer view;
};

static inline void buffer_init(struct buffer *buffer, const char *name, int flags) {
    buffer->name = name;
    buffer->flags = flags;
    buffer->array = buffer->strided = NULL;
    buffer->parts = &buffer->whole;
    buffer->part_count = 0;
    buffer->packed = NULL;
    buffer->detached = NULL;
    buffer->view.obj = NULL;
}

/* Whether it is a list like [MPI.IN_PLACE, count, datatype], which mpi4py hands on as MPI_IN_PLACE. */
bool buffer_lists_in_place(PyObject *spec);

/* `blocks` equal blocks. */
enum outcome buffer_read(struct buffer *buffer, PyObject *spec, size_t blocks);
enum outcome buffer_read_v(struct buffer *buffer, PyObject *spec, int size);
enum outcome buffer_read_w(struct buffer *buffer, PyObject *spec, int size);

static inline size_t buffer_bytes(const struct buffer *buffer) {
    size_t bytes = 0;
    for (int k = 0; k < buffer->part_count; k++)
        bytes += items_bytes(&buffer->parts[k]);
    return bytes;
}

/* An integer for each rank, from a sequence. */
bool buffer_read_list(const char *name, PyObject *object, const char *what, bool signed_ok, Py_ssize_t *values,
                      int size);

/* Keeps of each of its equal blocks only the start, which in the first is `kept`. */
bool buffer_narrow(struct buffer *buffer, const struct items *kept, int blocks);

bool buffer_flatten_slowly(struct buffer *buffer, bool filled, char **start);

/* Sets `*start` to contiguous bytes, which hold the buffer's data if `filled`. */
static inline bool buffer_flatten(struct buffer *buffer, bool filled, char **start) {
    *start = (char *)buffer->whole.address;
    return (buffer->whole.type->dense && !buffer->strided && buffer->part_count == 1) ||
           buffer_flatten_slowly(buffer, filled, start);
}

/* Fills `regions`, with packed copies where need be, or for all parts if `packs_all`. */
bool buffer_cut(struct buffer *buffer, bool filled, bool packs_all);

/* Packs all of its data, whether or not it was flattened or cut before. */
bool buffer_set_aside(struct buffer *buffer);

static inline bool buffer_is_copied(const struct buffer *buffer) { return buffer->packed || buffer->strided; }

bool buffer_detach(struct buffer *buffer);
void buffer_drop_detached(struct buffer *buffer);
bool buffer_finish_slowly(struct buffer *buffer);

/* Brings the result from packed or contiguous copies to the caller's memory. */
static inline bool buffer_finish(struct buffer *buffer) {
    return !buffer_is_copied(buffer) || buffer_finish_slowly(buffer);
}

static inline void buffer_close(struct buffer *buffer) {
    Py_XDECREF((PyObject *)buffer->array);
    Py_XDECREF((PyObject *)buffer->strided);
    if (buffer->view.obj)
        PyBuffer_Release(&buffer->view);
    if (buffer->detached)
        buffer_drop_detached(buffer);
    if (buffer->parts != &buffer->whole)
        PyMem_Free(buffer->parts);
    if (buffer->packed)
        free(buffer->packed);
}
