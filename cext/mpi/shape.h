/* Builds the region of one item of a datatype, whose `start` is an offset. What that takes of memory belongs to the
 * datatype. These return false if there is none. */
#pragma once
#include "mpi/datatype.h"

bool shape_repeat(struct datatype *owner, struct region *region, size_t count, ptrdiff_t stride);

/* Keeps `bytes` bytes from `skip` on. */
bool shape_narrow(struct datatype *owner, struct region *region, size_t skip, size_t bytes);

/* Blocks in a row. They make a grid if they have one shape and lie on one, and otherwise a list of pieces. */
struct blocks {
    struct datatype *owner;
    struct pieces *pieces;
};

bool shape_open(struct blocks *blocks, struct datatype *owner, size_t most);
bool shape_add(struct blocks *blocks, const struct region *block);
void shape_close(struct blocks *blocks, struct region *region);

/* Sets `item` and what follows from it, once the size and the extent are known. */
bool shape_adopt(struct datatype *type, const struct region *item);
void shape_free(struct datatype *type);
