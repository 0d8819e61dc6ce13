#include "mpi/decode.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/reduce.h"
#include "mpi/shape.h"

/* What a constructor was called with. Its numbers are the integers, then the addresses, then the large counts. */
struct contents {
    enum combiner combiner;
    int64_t integers, addresses, counts, types;
    int64_t *numbers;
    char *handles;
};

/* A library with large counts refuses the older functions for the types that were made with them. */
static bool get_envelope(mpi_handle handle, struct contents *c) {
    int combiner = 0, integers = 0, addresses = 0, types = 0, code;
    *c = (struct contents){0};
    if (mpi.Type_get_envelope_c) {
        code = mpi.Type_get_envelope_c(handle, &c->integers, &c->addresses, &c->counts, &c->types, &combiner);
    } else {
        code = mpi.Type_get_envelope(handle, &integers, &addresses, &types, &combiner);
        *c = (struct contents){.integers = integers, .addresses = addresses, .types = types};
    }
    while (c->combiner < COMBINERS && mpi.is.combiners[c->combiner] != combiner)
        c->combiner++;
    return mpi_succeeded(code) &&
           (c->combiner < COMBINERS || error_set(ERROR_OTHER, "a datatype has the unknown combiner %d", combiner));
}

static bool out_of_memory(void) { return error_set(ERROR_MEMORY, "out of memory for a datatype"); }

/* The caller frees `numbers` in any case. */
static bool get_contents(mpi_handle handle, struct contents *c) {
    size_t numbers = (size_t)(c->integers + c->addresses + c->counts);
    if (!(c->numbers = malloc(sizeof *c->numbers * (numbers + (size_t)(c->types + c->integers)))))
        return out_of_memory();
    int64_t *addresses = c->numbers + c->integers, *counts = addresses + c->addresses;
    int *integers = (int *)(counts + c->counts + c->types);
    c->handles = (char *)(counts + c->counts);
    int code = mpi.Type_get_envelope_c ? mpi.Type_get_contents_c(handle, c->integers, c->addresses, c->counts, c->types,
                                                                 integers, addresses, counts, c->handles)
                                       : mpi.Type_get_contents(handle, (int)c->integers, (int)c->addresses,
                                                               (int)c->types, integers, addresses, c->handles);
    for (int64_t k = 0; !code && k < c->integers; k++)
        c->numbers[k] = integers[k];
    return mpi_succeeded(code);
}

static bool repeat_at(struct datatype *owner, struct region *region, int64_t at, int64_t count, ptrdiff_t stride) {
    region->start = (char *)((intptr_t)region->start + at);
    return shape_repeat(owner, region, (size_t)count, stride);
}

static bool subarray(struct datatype *owner, const struct contents *c, ptrdiff_t stride, struct region *region) {
    /* With large counts the order comes before the three arrays, and otherwise after them. */
    int64_t axes = c->numbers[0], order = c->numbers[c->counts ? 1 : 1 + 3 * axes];
    const int64_t *sizes = c->numbers + (c->counts ? 2 : 1), *kept = sizes + axes, *starts = kept + axes;
    for (int64_t level = 0; level < axes; level++) {
        int64_t k = order == mpi.is.order_c ? axes - 1 - level : level;
        if (!repeat_at(owner, region, starts[k] * stride, kept[k], stride))
            return false;
        stride *= sizes[k];
    }
    return true;
}

/* Along an axis of `size`, every `period`-th block from the one at `first`. The last may be short. */
static bool deal(struct datatype *owner, struct region *region, int64_t size, int64_t first, int64_t block,
                 int64_t period, ptrdiff_t stride) {
    int64_t whole = size < first + block ? 0 : (size - first - block) / (block * period) + 1;
    int64_t last = first + whole * block * period;
    struct region tail = *region;
    struct blocks blocks;
    if (!shape_open(&blocks, owner, 2) || !repeat_at(owner, region, first * stride, block, stride) ||
        !repeat_at(owner, region, 0, whole, block * period * stride) || !shape_add(&blocks, region) ||
        !repeat_at(owner, &tail, last * stride, size > last ? size - last : 0, stride) || !shape_add(&blocks, &tail))
        return false;
    shape_close(&blocks, region);
    return true;
}

static bool darray(struct datatype *owner, const struct contents *c, ptrdiff_t stride, struct region *region) {
    /* With large counts the sizes come last, and otherwise first. */
    int64_t axes = c->numbers[2];
    const int64_t *ways = c->numbers + 3 + (c->counts ? 0 : axes), *given = ways + axes, *grid = given + axes;
    const int64_t *sizes = c->counts ? c->numbers + c->integers : c->numbers + 3;
    for (int64_t level = 0; level < axes; level++) {
        int64_t k = grid[axes] == mpi.is.order_c ? axes - 1 - level : level, place = c->numbers[1];
        for (int64_t later = k + 1; later < axes; later++)
            place /= grid[later];
        bool whole = ways[k] == mpi.is.distribute_none;
        int64_t usual = whole || ways[k] == mpi.is.distribute_block ? (sizes[k] + grid[k] - 1) / grid[k] : 1;
        int64_t block = whole || given[k] == mpi.is.default_block ? usual : given[k];
        if (!deal(owner, region, sizes[k], place % grid[k] * block, block ? block : 1, grid[k], stride))
            return false;
        stride *= sizes[k];
    }
    return true;
}

/* Adds the blocks from `first` to before `end`, which all have this base type. */
static bool add_blocks(const struct contents *c, const struct datatype *base, int64_t first, int64_t end,
                       struct blocks *blocks) {
    bool one_length = c->combiner == INDEXED_BLOCK || c->combiner == HINDEXED_BLOCK;
    int64_t unit = c->combiner == INDEXED || c->combiner == INDEXED_BLOCK ? base->extent : 1;
    const int64_t *lengths = c->numbers + 1, *starts = lengths + (one_length ? 1 : c->numbers[0]);
    for (int64_t k = first; k < end; k++) {
        struct region block = base->item;
        if (!repeat_at(blocks->owner, &block, starts[k] * unit, lengths[one_length ? 0 : k], base->extent) ||
            !shape_add(blocks, &block))
            return false;
    }
    return true;
}

static bool has_blocks(const struct contents *c) { return c->combiner >= INDEXED && c->combiner <= STRUCT; }

/* Where a constructor puts the items of its base type number `k`: in `blocks` if it has such, and else in `region`. */
static bool apply(const struct contents *c, const struct datatype *base, int64_t k, struct blocks *blocks,
                  struct region *region) {
    struct datatype *owner = blocks->owner;
    const int64_t *numbers = c->numbers;
    *region = base->item;
    if (has_blocks(c))
        return add_blocks(c, base, k, c->combiner == STRUCT ? k + 1 : numbers[0], blocks);
    if (c->combiner == CONTIGUOUS)
        return repeat_at(owner, region, 0, numbers[0], base->extent);
    if (c->combiner == VECTOR || c->combiner == HVECTOR)
        return repeat_at(owner, region, 0, numbers[1], base->extent) &&
               repeat_at(owner, region, 0, numbers[0], numbers[2] * (c->combiner == VECTOR ? base->extent : 1));
    if (c->combiner == SUBARRAY || c->combiner == DARRAY)
        return (c->combiner == SUBARRAY ? subarray : darray)(owner, c, base->extent, region);
    return true;
}

static bool decode(struct datatype *owner, mpi_handle handle, struct datatype *type, bool *predefined);

/* Every base type that isn't predefined is a new reference, which must be freed whatever happens. */
static bool decode_bases(struct datatype *owner, const struct contents *c, struct datatype *type) {
    struct blocks blocks = {owner, NULL};
    bool well = !has_blocks(c) || shape_open(&blocks, owner, (size_t)c->numbers[0]) || out_of_memory();
    for (int64_t k = 0; k < c->types; k++) {
        mpi_handle handle = mpi_handle_at(c->handles, (size_t)k);
        const struct datatype *base = datatype_predefined(handle);
        struct datatype decoded;
        bool predefined = true;
        if (!base) {
            well &= decode(owner, handle, &decoded, &predefined);
            base = &decoded;
            well = well && (!predefined || datatype_learn(handle));
        }
        well = well && (apply(c, base, k, &blocks, &type->item) || out_of_memory());
        type->element = well && (k == 0 || type->element == base->element) ? base->element : TYPE_OTHER;
        if (!predefined)
            mpi.Type_free(&handle);
    }
    if (well && has_blocks(c))
        shape_close(&blocks, &type->item);
    return well;
}

/* The kind of number, by the names of the types: 'i', 'u', 'f', 'c', 'b', or 'g' and 'G' for C's widest. Fortran's
 * widest have the same sizes, and other bits. */
static char kind_of(mpi_handle handle, enum combiner combiner) {
    static const char *const kinds[] = {
        "i SIGNED_CHAR SHORT INT LONG LONG_LONG_INT LONG_LONG INT8_T INT16_T INT32_T INT64_T AINT OFFSET COUNT "
        "INTEGER INTEGER1 INTEGER2 INTEGER4 INTEGER8 ",
        "u BYTE UNSIGNED_CHAR UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG UINT8_T UINT16_T UINT32_T "
        "UINT64_T ",
        "f FLOAT DOUBLE FLOAT16_T C_FLOAT16 REAL DOUBLE_PRECISION REAL2 REAL4 REAL8 ",
        "c C_COMPLEX C_FLOAT_COMPLEX C_DOUBLE_COMPLEX CXX_FLOAT_COMPLEX CXX_DOUBLE_COMPLEX COMPLEX DOUBLE_COMPLEX "
        "COMPLEX8 COMPLEX16 ",
        "b C_BOOL CXX_BOOL ",
        "h BFLOAT16 BFLOAT16_T ",
        "g LONG_DOUBLE ",
        "I SHORT_INT 2INT LONG_INT ",
        "F FLOAT_INT DOUBLE_INT ",
        "L LONG_DOUBLE_INT ",
        "P 2REAL 2DOUBLE_PRECISION 2INTEGER ",
        "G C_LONG_DOUBLE_COMPLEX CXX_LONG_DOUBLE_COMPLEX ",
    };
    char name[256] = "", *word;
    if (combiner != NAMED)
        return " ifc "[combiner];
    if (mpi.Type_get_name(handle, name, &(int){0}) || !(word = strchr(strcat(name, " "), '_')))
        return 0;
    *word = ' ';
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++)
        if (strstr(kinds[k], word))
            return *kinds[k];
    return 0;
}

static int element_of(char kind, size_t bytes) {
    static const char kinds[TYPE_OTHER + 1] = "biuiuiuiufhffgccG";
    int element = 0;
    while (element < TYPE_OTHER && (kinds[element] != kind || element_bytes[element] != bytes))
        element++;
    return element;
}

static bool decode_predefined(struct datatype *owner, enum combiner combiner, struct datatype *type) {
    char kind = kind_of(type->handle, combiner);
    type->element = element_of(kind, type->size);
    type->is_pair = kind && strchr("IFLP", kind);
    type->located = element_of(kind == 'I' ? 'i' : kind == 'F' ? 'f' : kind == 'L' ? 'g' : 0, type->size - sizeof(int));
    type->item = region_of(NULL, type->size);
    if ((size_t)type->high <= type->size)
        return true;
    /* A pair such as MPI_SHORT_INT has a hole before its index, which is the wider part. */
    size_t index = (size_t)type->high / 2;
    struct region halves[] = {region_of(NULL, type->size - index), region_of((char *)index, index)};
    struct blocks blocks;
    if (!shape_open(&blocks, owner, 2) || !shape_add(&blocks, halves) || !shape_add(&blocks, halves + 1))
        return out_of_memory();
    shape_close(&blocks, &type->item);
    return true;
}

static bool measure(struct datatype *type) {
    int64_t size, bound, extent, low, span;
    if (!mpi_succeeded(mpi.Type_size_x(type->handle, &size)) ||
        !mpi_succeeded(mpi.Type_get_extent_x(type->handle, &bound, &extent)) ||
        !mpi_succeeded(mpi.Type_get_true_extent_x(type->handle, &low, &span)))
        return false;
    type->size = (size_t)size;
    type->extent = extent;
    type->low = low;
    type->high = low + span;
    return true;
}

static bool decode(struct datatype *owner, mpi_handle handle, struct datatype *type, bool *predefined) {
    struct contents contents;
    *type = (struct datatype){.handle = handle, .element = TYPE_OTHER};
    if (!get_envelope(handle, &contents) || !measure(type))
        return false;
    if ((*predefined = contents.combiner < DUP))
        return decode_predefined(owner, contents.combiner, type);
    bool well = get_contents(handle, &contents) && decode_bases(owner, &contents, type);
    free(contents.numbers);
    return well;
}

bool decode_datatype(mpi_handle handle, struct datatype *type, bool *predefined) {
    if (!decode(type, handle, type, predefined))
        return false;
    if (type->item.bytes != type->size)
        return error_set(ERROR_OTHER, "a datatype of %zu bytes has parts of %zu", type->size, type->item.bytes);
    return shape_adopt(type, &type->item) || out_of_memory();
}
