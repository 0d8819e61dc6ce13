/* MPI's datatypes as regions, and runs of them in memory. */
#pragma once
#include "base/layout.h"
#include "mpi/abi.h"

struct datatype {
    size_t size;
    ptrdiff_t extent;
    ptrdiff_t low, high; /* the bytes that one item touches */
    int element;
    bool is_pair;                  /* it is predefined for MINLOC and MAXLOC */
    int located;                   /* then the element of its value, if there are kernels for it */
    bool dense;                    /* items are plain bytes, end to end from the address */
    _Atomic int holders;           /* 0 for one that isn't counted */
    struct region item;            /* its `start` is an offset */
    const struct pieces *as_piece; /* the item as one piece, if its grid has no level left for a count */
    struct allocation *allocations;
    mpi_handle handle;
};

/* It is valid while the handle is, or while it is held. NULL after an error. */
const struct datatype *datatype_of(mpi_handle handle);

/* Only within datatype_of, for a predefined one that another is made of. */
const struct datatype *datatype_learn(mpi_handle handle);

void datatype_hold(const struct datatype *type);
void datatype_release(const struct datatype *type);

/* What MPI_DATATYPE_NULL stands for. It has no bytes. */
extern const struct datatype datatype_null;

/* A predefined one that has been seen before, or NULL. */
const struct datatype *datatype_predefined(mpi_handle handle);

struct items {
    uintptr_t address; /* an integer, since offsets from MPI_BOTTOM start at 0 */
    size_t count;
    const struct datatype *type;
};

static inline size_t items_bytes(const struct items *items) { return items->count * items->type->size; }

static inline void items_region(const struct items *items, struct region *region) {
    const struct datatype *type = items->type;
    if (type->dense || items_bytes(items) == 0) {
        region_set(region, (char *)items->address, items_bytes(items));
        return;
    }
    *region = type->item;
    region->start = (char *)(items->address + (uintptr_t)region->start);
    if (!region_repeat(region, items->count, type->extent)) {
        *region = region_of_pieces(region->start, type->size, type->as_piece);
        region_repeat(region, items->count, type->extent);
    }
}
