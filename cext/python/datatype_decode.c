/* Takes a datatype apart, to find out whether its bytes lie in runs of one length at the points of a grid. */
#include "python/datatype.h"

#define EACH_COMBINER(X)                                                                                               \
    X(NAMED)                                                                                                           \
    X(F90_INTEGER)                                                                                                     \
    X(F90_REAL)                                                                                                        \
    X(F90_COMPLEX)                                                                                                     \
    X(DUP)                                                                                                             \
    X(RESIZED)                                                                                                         \
    X(CONTIGUOUS) X(VECTOR) X(HVECTOR) X(SUBARRAY) X(INDEXED) X(HINDEXED) X(INDEXED_BLOCK) X(HINDEXED_BLOCK) X(STRUCT)

/* The predefined ones come first. */
#define MEMBER(name) name,
enum combiner { EACH_COMBINER(MEMBER) IRREGULAR };

/* Each library has its own numbers for these. */
static int combiners[IRREGULAR], order_c;

/* Nesting beyond this is left to the library, which spares the stack. */
enum { MOST_NESTING = 32 };

/* What a constructor was called with. Its numbers are the integers, then the addresses, then the large counts. */
struct contents {
    enum combiner combiner;
    int64_t integers, addresses, counts, types;
    int64_t *numbers;
    char *handles;
};

static bool read_constant(PyObject *module, const char *name, int *value) {
    PyObject *number = PyObject_GetAttrString(module, name);
    bool found = number && PyArg_Parse(number, "i", value);
    Py_XDECREF(number);
    return found;
}

static bool read_constants(void) {
    static bool known;
    if (known)
        return true;
    PyObject *module = PyImport_ImportModule("mpi4py.MPI");
#define READ(name) &&read_constant(module, "COMBINER_" #name, &combiners[name])
    known = module && read_constant(module, "ORDER_C", &order_c) EACH_COMBINER(READ);
    Py_XDECREF(module);
    return known;
}

/* A library with large counts refuses the older functions for the types that mpi4py makes with them. */
static int get_envelope(mpi_handle handle, struct contents *c) {
    int combiner = 0, integers = 0, addresses = 0, types = 0, code;
    *c = (struct contents){0};
    if (mpi.Type_get_envelope_c) {
        code = mpi.Type_get_envelope_c(handle, &c->integers, &c->addresses, &c->counts, &c->types, &combiner);
    } else {
        code = mpi.Type_get_envelope(handle, &integers, &addresses, &types, &combiner);
        *c = (struct contents){.integers = integers, .addresses = addresses, .types = types};
    }
    while (c->combiner < IRREGULAR && combiners[c->combiner] != combiner)
        c->combiner++;
    return code;
}

/* The caller frees `numbers` in any case. */
static bool get_contents(mpi_handle handle, struct contents *c) {
    size_t numbers = (size_t)(c->integers + c->addresses + c->counts);
    if (!(c->numbers = PyMem_Malloc(sizeof *c->numbers * (numbers + (size_t)(c->types + c->integers)))))
        return PyErr_NoMemory();
    int64_t *addresses = c->numbers + c->integers, *counts = addresses + c->addresses;
    int *integers = (int *)(counts + c->counts + c->types);
    c->handles = (char *)(counts + c->counts);
    int code = mpi.Type_get_envelope_c ? mpi.Type_get_contents_c(handle, c->integers, c->addresses, c->counts, c->types,
                                                                 integers, addresses, counts, c->handles)
                                       : mpi.Type_get_contents(handle, (int)c->integers, (int)c->addresses,
                                                               (int)c->types, integers, addresses, c->handles);
    for (int64_t k = 0; !code && k < c->integers; k++)
        c->numbers[k] = integers[k];
    return !code || raise_mpi(code);
}

/* The blocks of an indexed or struct type, which is regular if they all have one shape and lie on a grid. */
struct blocks {
    struct region shape, pending;
    int64_t *starts;
    size_t count;
    bool regular;
};

static bool same_shape(const struct layout *a, const struct layout *b) {
    return a->run == b->run && a->depth == b->depth && !memcmp(a->levels, b->levels, a->depth * sizeof *a->levels);
}

static void end_block(struct blocks *blocks) {
    if (!blocks->pending.bytes)
        return;
    if (!blocks->count)
        blocks->shape = blocks->pending;
    blocks->regular &= same_shape(&blocks->shape.layout, &blocks->pending.layout);
    blocks->starts[blocks->count++] = (intptr_t)blocks->pending.start;
}

static void add_block(struct blocks *blocks, const struct items *items) {
    struct region block, *pending = &blocks->pending;
    blocks->regular &= items_region(items, &block);
    if (!blocks->regular || !block.bytes)
        return;
    if (!block.layout.depth && !pending->layout.depth && pending->bytes &&
        (uintptr_t)pending->start + pending->bytes == (uintptr_t)block.start) {
        region_set(pending, pending->start, pending->bytes + block.bytes);
        return;
    }
    end_block(blocks);
    *pending = block;
}

/* Each pass takes the innermost level off the grid, and leaves the starts of its rows. */
static bool find_grid(struct blocks *blocks) {
    int64_t *starts = blocks->starts;
    end_block(blocks);
    for (size_t count = blocks->count, row; blocks->regular && count > 1; count /= row) {
        int64_t stride = starts[1] - starts[0];
        for (row = 2; row < count && starts[row] - starts[row - 1] == stride;)
            row++;
        for (size_t k = row; k < count; k++)
            if (k % row && starts[k] - starts[k - 1] != stride)
                return false;
        if (count % row || !region_repeat(&blocks->shape, row, stride))
            return false;
        for (size_t k = 1; k < count / row; k++)
            starts[k] = starts[k * row];
    }
    return blocks->regular;
}

static bool repeat_subarray(const struct contents *c, ptrdiff_t stride, struct region *region) {
    /* With large counts the order comes before the three arrays, and otherwise after them. */
    int64_t axes = c->numbers[0], order = c->numbers[c->counts ? 1 : 1 + 3 * axes];
    const int64_t *sizes = c->numbers + (c->counts ? 2 : 1), *kept = sizes + axes, *starts = kept + axes;
    for (int64_t level = 0; level < axes; level++) {
        int64_t k = order == order_c ? axes - 1 - level : level;
        region->start = (char *)((intptr_t)region->start + starts[k] * stride);
        if (!region_repeat(region, (size_t)kept[k], stride))
            return false;
        stride *= sizes[k];
    }
    return true;
}

/* Adds the blocks from `first` to before `end`, which all have this base type. */
static void add_blocks(const struct contents *c, const struct datatype *base, int64_t first, int64_t end,
                       struct blocks *blocks) {
    bool one_length = c->combiner == INDEXED_BLOCK || c->combiner == HINDEXED_BLOCK;
    int64_t unit = c->combiner == INDEXED || c->combiner == INDEXED_BLOCK ? base->extent : 1;
    const int64_t *lengths = c->numbers + 1;
    /* The starts that are kept overwrite displacements that have been read. */
    blocks->starts = c->numbers + 1 + (one_length ? 1 : c->numbers[0]);
    for (int64_t k = first; blocks->regular && k < end; k++) {
        struct items items = {(uintptr_t)(blocks->starts[k] * unit), (size_t)lengths[one_length ? 0 : k], base};
        add_block(blocks, &items);
    }
}

/* Where a constructor puts the items of its base type number `k`. */
static void apply(const struct contents *c, const struct datatype *base, int64_t k, struct blocks *blocks) {
    const int64_t *numbers = c->numbers;
    struct region *shape = &blocks->shape;
    struct items items = {0, 1, base};
    switch (c->combiner) {
    case DUP:
    case RESIZED:
        blocks->regular = items_region(&items, shape);
        return;
    case CONTIGUOUS:
        items.count = (size_t)numbers[0];
        blocks->regular = items_region(&items, shape);
        return;
    case VECTOR:
    case HVECTOR:
        items.count = (size_t)numbers[1];
        blocks->regular =
            items_region(&items, shape) &&
            region_repeat(shape, (size_t)numbers[0], numbers[2] * (c->combiner == VECTOR ? base->extent : 1));
        return;
    case SUBARRAY:
        blocks->regular = items_region(&items, shape) && repeat_subarray(c, base->extent, shape);
        return;
    case INDEXED:
    case HINDEXED:
    case INDEXED_BLOCK:
    case HINDEXED_BLOCK:
        add_blocks(c, base, 0, numbers[0], blocks);
        return;
    case STRUCT:
        add_blocks(c, base, k, k + 1, blocks);
        return;
    case NAMED:
    case F90_INTEGER:
    case F90_REAL:
    case F90_COMPLEX:
    case IRREGULAR:
        blocks->regular = false;
    }
}

static bool decode(mpi_handle handle, int nesting, struct datatype *type);

/* Every base type that isn't predefined is a new reference, which must be freed whatever happens. */
static bool decode_bases(const struct contents *c, int nesting, struct datatype *type, struct blocks *blocks) {
    bool well = true;
    for (int64_t k = 0; k < c->types; k++) {
        mpi_handle handle = mpi_read_handle(c->handles + k * mpi.is.handle_bytes);
        struct datatype decoded = {.predefined = true};
        const struct datatype *base = datatype_predefined(handle);
        if (!base) {
            well &= decode(handle, well ? nesting + 1 : MOST_NESTING, &decoded);
            base = &decoded;
        }
        if (well) {
            type->element = k == 0 || type->element == base->element ? base->element : TYPE_OTHER;
            apply(c, base, k, blocks);
        }
        if (!base->predefined)
            mpi.Type_free(&handle);
    }
    return well;
}

static bool measure(mpi_handle handle, struct datatype *type) {
    int64_t size, bound, extent, low, span;
    int code;
    if ((code = mpi.Type_size_x(handle, &size)) || (code = mpi.Type_get_extent_x(handle, &bound, &extent)) ||
        (code = mpi.Type_get_true_extent_x(handle, &low, &span)))
        return raise_mpi(code);
    type->size = (size_t)size;
    type->extent = extent;
    type->low = low;
    type->high = low + span;
    return true;
}

/* The library has the last word: a layout counts only if it has the size and the bounds that the library reports. */
static void adopt(struct datatype *type, const struct region *shape) {
    ptrdiff_t low, high, first = (intptr_t)shape->start;
    type->opaque =
        !layout_span(&shape->layout, type->size, &low, &high) || first + low != type->low || first + high != type->high;
    type->first_run = first;
    type->layout = shape->layout;
    type->dense = !type->opaque && !shape->layout.depth && !first && type->extent == (ptrdiff_t)type->size;
}

static bool decode(mpi_handle handle, int nesting, struct datatype *type) {
    struct contents contents;
    struct blocks blocks = {.regular = true};
    int code = get_envelope(handle, &contents);
    if (code)
        return raise_mpi(code);
    *type = (struct datatype){.handle = handle, .element = TYPE_OTHER, .opaque = true};
    type->predefined = contents.combiner < DUP;
    if (!measure(handle, type))
        return false;
    if (type->predefined) {
        region_set(&blocks.shape, NULL, type->size);
        adopt(type, &blocks.shape);
        return PyErr_Occurred() || datatype_remember(type);
    }
    if (nesting == MOST_NESTING)
        return true;
    bool well = get_contents(handle, &contents) && decode_bases(&contents, nesting, type, &blocks);
    if (well && find_grid(&blocks))
        adopt(type, &blocks.shape);
    PyMem_Free(contents.numbers);
    return well;
}

bool datatype_decode(mpi_handle handle, struct datatype *type) { return read_constants() && decode(handle, 0, type); }
