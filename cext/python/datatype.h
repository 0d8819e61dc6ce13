/* MPI datatypes as layouts, and runs of them in memory. */
#pragma once
#include "base/layout.h"
#include "python/state.h"

struct datatype {
    size_t size;
    ptrdiff_t extent;
    ptrdiff_t low, high; /* the bytes that one item touches */
    int element;
    bool predefined;
    bool dense;  /* items are plain bytes, end to end from the address */
    bool opaque; /* only the library can pack it; else `first_run` and `layout` describe one item */
    ptrdiff_t first_run;
    struct layout layout;
    mpi_handle handle;
};

/* Of an MPI.Datatype or a type code; valid while the datatype is. NULL after an exception. */
const struct datatype *datatype_of(PyObject *object, const char *name);

/* What MPI.DATATYPE_NULL stands for. It has no bytes. */
extern const struct datatype datatype_null;
extern const struct datatype datatype_byte;

/* Between datatype.c, which keeps what is known of each handle, and datatype_decode.c. False after an exception. */
bool datatype_decode(mpi_handle handle, struct datatype *type);
bool datatype_remember(struct datatype *predefined);           /* fills in its element */
const struct datatype *datatype_predefined(mpi_handle handle); /* NULL unless it was remembered */

struct items {
    uintptr_t address; /* an integer, since offsets from MPI.BOTTOM start at 0 */
    size_t count;
    const struct datatype *type;
};

static inline size_t items_bytes(const struct items *items) { return items->count * items->type->size; }

/* Keeps the first `bytes`. False, with no exception, if that would cut an item with holes. */
bool items_shorten(struct items *items, size_t bytes);

/* Points them to `copy`, which outlives their datatype until it is dropped. False after an exception. */
bool items_detach(struct items *items, struct datatype *copy);
void datatype_drop(struct datatype *copy);

/* False, with no exception, if they have to be packed. */
bool items_region(const struct items *items, struct region *region);

/* To or from contiguous bytes. False after an exception. */
bool items_pack(const struct items *items, char *packed, bool unpacking);
