#include "mpi/shape.h"

#include <stdlib.h>
#include <string.h>

struct allocation {
    struct allocation *next;
    _Alignas(8) char bytes[];
};

static void *allocate(struct datatype *owner, size_t bytes) {
    struct allocation *made = malloc(sizeof *made + bytes);
    if (!made)
        return NULL;
    made->next = owner->allocations;
    return (owner->allocations = made)->bytes;
}

void shape_free(struct datatype *type) {
    for (struct allocation *made; (made = type->allocations); free(made))
        type->allocations = made->next;
}

bool shape_open(struct blocks *blocks, struct datatype *owner, size_t most) {
    *blocks = (struct blocks){owner, allocate(owner, sizeof(struct pieces) + (most + 1) * sizeof(struct piece))};
    if (blocks->pieces)
        memset(blocks->pieces, 0, sizeof(struct pieces) + sizeof(struct piece));
    return blocks->pieces;
}

static bool same_shape(const struct region *a, const struct region *b) {
    return a && a->pieces == b->pieces && a->layout.run == b->layout.run && a->layout.depth == b->layout.depth &&
           !memcmp(a->layout.levels, b->layout.levels, a->layout.depth * sizeof *a->layout.levels);
}

static size_t piece_bytes(const struct piece *piece) { return piece[1].before - piece->before; }

bool shape_add(struct blocks *blocks, const struct region *block) {
    struct pieces *pieces = blocks->pieces;
    struct piece *end = &pieces->list[pieces->count], *last = pieces->count ? end - 1 : NULL;
    const struct region *inner = NULL;
    if (!block->bytes)
        return true;
    if (last && !last->inner && !block->layout.depth &&
        last->at + (ptrdiff_t)piece_bytes(last) == (intptr_t)block->start) {
        end->before += block->bytes;
        return true;
    }
    if (block->layout.depth && last && same_shape(last->inner, block)) {
        inner = last->inner;
    } else if (block->layout.depth) {
        struct region *copy = allocate(blocks->owner, sizeof *copy);
        if (!(inner = copy))
            return false;
        *copy = *block;
        copy->start = (char *)copy; /* any address will do, as only distances from it count */
    }
    end->at = (intptr_t)block->start;
    end->inner = inner;
    end[1].before = end->before + block->bytes;
    pieces->count++;
    return true;
}

/* Each pass takes the innermost level off the grid, and goes on with the starts of its rows, `apart` pieces apart. */
static bool find_grid(const struct pieces *pieces, struct region *region) {
    const struct piece *list = pieces->list;
    for (size_t k = 1; k < pieces->count; k++)
        if (list[k].inner != list->inner || piece_bytes(&list[k]) != piece_bytes(list))
            return false;
    *region = list->inner ? *list->inner : region_of(NULL, piece_bytes(list));
    for (size_t count = pieces->count, apart = 1, row; count > 1; count /= row, apart *= row) {
        ptrdiff_t stride = list[apart].at - list->at;
        for (row = 2; row < count && list[row * apart].at - list[(row - 1) * apart].at == stride;)
            row++;
        for (size_t k = row; k < count; k++)
            if (k % row && list[k * apart].at - list[(k - 1) * apart].at != stride)
                return false;
        if (count % row || !region_repeat(region, row, stride))
            return false;
    }
    region->start = (char *)list->at;
    return true;
}

static void list_pieces(struct pieces *pieces, struct region *region) {
    ptrdiff_t first = pieces->list->at;
    for (size_t k = 0; k < pieces->count; k++)
        pieces->list[k].at -= first;
    *region = region_of_pieces((char *)first, pieces->list[pieces->count].before, pieces);
}

void shape_close(struct blocks *blocks, struct region *region) {
    if (!blocks->pieces->count)
        *region = region_of(NULL, 0);
    else if (!find_grid(blocks->pieces, region))
        list_pieces(blocks->pieces, region);
}

bool shape_narrow(struct datatype *owner, struct region *region, size_t skip, size_t bytes) {
    struct blocks blocks;
    if (!bytes || !region->layout.depth) {
        *region = region_of((char *)((uintptr_t)region->start + skip), bytes);
        return true;
    }
    if (!shape_open(&blocks, owner, 1) || !shape_add(&blocks, region))
        return false;
    list_pieces(blocks.pieces, region);
    blocks.pieces->skip = skip;
    region->bytes = region->layout.run = bytes;
    return true;
}

bool shape_repeat(struct datatype *owner, struct region *region, size_t count, ptrdiff_t stride) {
    return region_repeat(region, count, stride) ||
           (shape_narrow(owner, region, 0, region->bytes) && region_repeat(region, count, stride));
}

bool shape_adopt(struct datatype *type, const struct region *item) {
    struct region wrapped = type->item = *item;
    type->dense = !item->layout.depth && !item->start && type->extent == (ptrdiff_t)type->size;
    if (item->layout.depth == LAYOUT_DEPTH && !shape_narrow(type, &wrapped, 0, item->bytes))
        return false;
    type->as_piece = wrapped.pieces;
    return true;
}
