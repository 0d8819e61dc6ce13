#include "python/arguments.h"

#include "base/reduce.h"

#define TRY(expression)                                                                                                \
    do {                                                                                                               \
        enum outcome outcome = (expression);                                                                           \
        if (outcome != OUTCOME_OK)                                                                                     \
            return outcome;                                                                                            \
    } while (0)

static bool in_place(const struct arguments *arguments) {
    PyObject *sbuf = arguments->sbuf;
    return sbuf == py.in_place || sbuf == Py_None;
}

/* MPI forbids passing one buffer twice; acoll takes it to mean in place. */
static bool in_place_or_twice(const struct arguments *arguments) {
    return in_place(arguments) || (arguments->sbuf == arguments->rbuf && !arguments->strict);
}

static bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static bool refuse_overlap(void) {
    return REFUSE(ValueError, "sbuf and rbuf overlap in part; pass separate buffers, or MPI.IN_PLACE as sbuf");
}

static bool check_sizes(size_t needed, size_t has, const char *of) {
    return needed == has || REFUSE(ValueError, "rbuf is too %s: it has %zu bytes%s, and sbuf calls for %zu",
                                   has < needed ? "small" : "large", has, of, needed);
}

static bool same_view(PyArrayObject *a, PyArrayObject *b) {
    size_t bytes = (size_t)PyArray_NDIM(a) * sizeof(npy_intp);
    return PyArray_DATA(a) == PyArray_DATA(b) && PyArray_NDIM(a) == PyArray_NDIM(b) &&
           !memcmp(PyArray_DIMS(a), PyArray_DIMS(b), bytes) && !memcmp(PyArray_STRIDES(a), PyArray_STRIDES(b), bytes);
}

/* Strided arrays may interleave without overlapping, which NumPy can tell. They travel as copies, so a case that is too
 * hard for it does no harm. */
static bool strided_apart(const struct buffer *send, const struct buffer *receive) {
    PyArrayObject *a = send->strided ? send->strided : send->array,
                  *b = receive->strided ? receive->strided : receive->array;
    if (!send->bare || !receive->bare || same_view(a, b))
        return true;
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *shares = numpy ? PyObject_CallMethod(numpy, "shares_memory", "OOi", a, b, 10000) : NULL;
    PyErr_Clear();
    Py_XDECREF(numpy);
    Py_XDECREF(shares);
    return shares != Py_True || refuse_overlap();
}

/* Flattens both, and refuses an overlap, unless the input is exactly at `allowed` bytes into the output. */
static inline enum outcome flatten_both(struct prepared *prepared, ptrdiff_t allowed) {
    struct call *call = &prepared->call;
    bool strided = prepared->send.strided || prepared->receive.strided;
    /* The input of an allgather may be its own block of the output. */
    if (strided && call->collective != ALLGATHER && !strided_apart(&prepared->send, &prepared->receive))
        return OUTCOME_ERROR;
    if (!buffer_flatten(&prepared->send, true, (char **)&call->input) ||
        !buffer_flatten(&prepared->receive, false, &call->output))
        return OUTCOME_ERROR;
    if (!overlap(call->input, items_bytes(&prepared->send.whole), call->output,
                 items_bytes(&prepared->receive.whole)) ||
        (allowed >= 0 && call->input == call->output + allowed))
        return OUTCOME_OK;
    refuse_overlap();
    /* Every library refuses one buffer as both of a root's, before it sends anything. */
    return call->collective == REDUCE && call->input == call->output ? OUTCOME_ERROR : OUTCOME_REFUSED;
}

static inline bool flatten_in_place(struct prepared *prepared, size_t offset) {
    if (!buffer_flatten(&prepared->receive, true, &prepared->call.output))
        return false;
    prepared->call.input = offset ? prepared->call.output + offset : prepared->call.output;
    return true;
}

/* Libraries let a rank contribute less than its block to a gather, or from within the result, and programs do that on
 * some ranks only. It becomes a call in place. */
static bool is_loose_gather(const struct prepared *prepared, size_t block, const char *result, size_t result_bytes) {
    const struct items *sent = &prepared->send.whole;
    return prepared->send.flags & BUFFER_STRICT && items_bytes(sent) <= block &&
           (items_bytes(sent) < block ||
            (sent->type->dense && overlap((const char *)sent->address, block, result, result_bytes)));
}

static bool move_to_own_block(struct prepared *prepared) {
    char *sent;
    if (!buffer_flatten(&prepared->send, true, &sent))
        return false;
    if (items_bytes(&prepared->send.whole))
        memmove((char *)prepared->call.input, sent, items_bytes(&prepared->send.whole));
    return true;
}

/* alltoall and allgather. */
static inline enum outcome prepare_blocks(const struct arguments *arguments, int rank, size_t size,
                                          struct prepared *prepared) {
    struct call *call = &prepared->call;
    bool gathers = call->collective == ALLGATHER;
    prepared->receive.flags |= BUFFER_CUT;
    prepared->send.flags |= gathers ? 0 : BUFFER_CUT;
    TRY(buffer_read(&prepared->receive, arguments->rbuf, size));
    size_t whole = items_bytes(&prepared->receive.whole);
    prepared->element = prepared->receive.whole.type->element;
    prepared->moved = prepared->nbytes = call->bytes = whole / size;
    size_t own = gathers ? (size_t)rank * call->bytes : 0;
    if (gathers ? in_place(arguments) : in_place_or_twice(arguments))
        return flatten_in_place(prepared, own);
    TRY(buffer_read(&prepared->send, arguments->sbuf, gathers ? 1 : size));
    if (gathers && is_loose_gather(prepared, call->bytes, (const char *)prepared->receive.whole.address, whole))
        return flatten_in_place(prepared, own) && move_to_own_block(prepared);
    if (!check_sizes(items_bytes(&prepared->send.whole) * (gathers ? size : 1), whole, ""))
        return OUTCOME_REFUSED;
    return flatten_both(prepared, arguments->strict && !gathers ? -1 : (ptrdiff_t)own);
}

static bool read_root(const struct arguments *arguments, int size, int *root) {
    if (arguments->root && !PyIndex_Check(arguments->root))
        return REFUSE(TypeError, "root must be an integer, not %R", Py_TYPE(arguments->root));
    Py_ssize_t value = arguments->root ? PyNumber_AsSsize_t(arguments->root, NULL) : 0;
    *root = (int)value;
    return (value >= 0 && value < size) ||
           (!PyErr_Occurred() && REFUSE(ValueError, "root is %zd, but the ranks are 0 to %d", value, size - 1));
}

static enum outcome prepare_bcast(const struct arguments *arguments, int rank, int size, struct prepared *prepared) {
    struct call *call = &prepared->call;
    if (!read_root(arguments, size, &call->root))
        return OUTCOME_ERROR;
    struct buffer *buffer = rank == call->root ? &prepared->send : &prepared->receive;
    buffer->name = "buf";
    TRY(buffer_read(buffer, arguments->rbuf, 1));
    prepared->element = buffer->whole.type->element;
    prepared->moved = prepared->nbytes = call->bytes = items_bytes(&buffer->whole);
    if (!buffer_flatten(buffer, rank == call->root, &call->output))
        return OUTCOME_ERROR;
    call->input = call->output;
    return OUTCOME_OK;
}

static inline bool read_op(PyObject *object, int *op) {
    for (*op = 0; object && *op < OP_OTHER; ++*op)
        if (object == py.ops[*op])
            return true;
    if (!object)
        return true;
    if (!PyObject_TypeCheck(object, py.op_type))
        return REFUSE(TypeError, "op must be an MPI.Op or acoll.AVG, not %R", object);
    for (int k = 0; k < OP_AVG; k++)
        if (PyObject_RichCompareBool(object, py.ops[k], Py_EQ) == 1)
            *op = k;
    return true;
}

static bool refuse_types(const char *function, int first, int second) {
    Py_XDECREF(PyObject_CallMethod(py.support, function, "ii", first, second));
    return false;
}

/* Leaves to the library what acoll has no kernel for and the library may have. */
static inline bool check_pairing(const struct arguments *arguments, const struct buffer *buffer, struct call *call) {
    call->element = buffer->whole.type->element;
    if (call->op == OP_OTHER || reduce_supports(call->element, call->op))
        return true;
    if (call->op == OP_AVG || !(arguments->strict || (call->element == TYPE_OTHER && !buffer->bare)))
        return refuse_types("refuse_pairing", call->element, call->op);
    call->op = OP_OTHER;
    return true;
}

static inline enum outcome prepare_reduction(const struct arguments *arguments, int rank, size_t size,
                                             struct prepared *prepared) {
    struct call *call = &prepared->call;
    struct buffer *send = &prepared->send, *receive = &prepared->receive;
    bool scatters = call->collective == REDUCE_SCATTER_BLOCK, one_buffer = in_place_or_twice(arguments);
    if (!read_op(arguments->op, &call->op) ||
        (call->collective == REDUCE && !read_root(arguments, (int)size, &call->root)))
        return OUTCOME_ERROR;
    bool receives = call->collective != REDUCE || rank == call->root;
    size_t blocks = scatters ? size : 1;

    /* The buffer with this rank's contribution. */
    struct buffer *source = one_buffer && receives ? receive : send;
    source->flags |= scatters ? BUFFER_CUT : 0;
    TRY(buffer_read(source, one_buffer && (receives || !arguments->strict) ? arguments->rbuf : arguments->sbuf,
                    blocks));
    prepared->moved = prepared->nbytes = items_bytes(&source->whole);
    call->bytes = scatters ? prepared->nbytes / size : prepared->nbytes;
    if (!check_pairing(arguments, source, call))
        return OUTCOME_ERROR;
    prepared->element = call->element;
    if (receives && !one_buffer) {
        TRY(buffer_read(receive, arguments->rbuf, 1));
        if (receive->whole.type->element != call->element)
            return refuse_types("refuse_elements", call->element, receive->whole.type->element);
        if (!check_sizes(call->bytes, items_bytes(&receive->whole), ""))
            return OUTCOME_ERROR;
    }
    if (call->op == OP_OTHER)
        return OUTCOME_OK;
    if (!receives)
        return buffer_flatten(send, true, (char **)&call->input);
    if (one_buffer)
        return flatten_in_place(prepared, 0);
    return flatten_both(prepared, arguments->strict || scatters ? -1 : 0);
}

static enum outcome prepare_allgatherv(const struct arguments *arguments, int rank, int size,
                                       struct prepared *prepared) {
    struct call *call = &prepared->call;
    struct buffer *receive = &prepared->receive;
    receive->flags |= BUFFER_CUT;
    TRY(buffer_read_v(receive, arguments->rbuf, size));
    if (!in_place(arguments))
        TRY(buffer_read(&prepared->send, arguments->sbuf, 1));
    if (!buffer_cut(receive, in_place(arguments) || arguments->strict, !receive->parts->type->dense))
        return OUTCOME_ERROR;
    call->receives = receive->regions;
    for (int k = 0; k < size; k++)
        call->bytes += call->receives[k].bytes;
    prepared->element = receive->parts->type->element;
    prepared->moved = prepared->nbytes = call->bytes / (size_t)size;
    const struct region *own = &call->receives[rank];
    call->input = own->start;
    if (in_place(arguments))
        return OUTCOME_OK;
    for (int k = 0; arguments->strict && k < size; k++)
        if (is_loose_gather(prepared, own->bytes, call->receives[k].start, call->receives[k].bytes))
            return move_to_own_block(prepared);
    if (!check_sizes(items_bytes(&prepared->send.whole), own->bytes, " for this rank's block"))
        return OUTCOME_REFUSED;
    if (!buffer_flatten(&prepared->send, true, (char **)&call->input))
        return OUTCOME_ERROR;
    for (int k = 0; k < size && call->input != own->start; k++)
        if (overlap(call->input, own->bytes, call->receives[k].start, call->receives[k].bytes) && !refuse_overlap())
            return OUTCOME_REFUSED;
    return OUTCOME_OK;
}

/* The bytes between the lowest and the highest of all regions. */
static struct region hull(const struct buffer *buffer) {
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    struct region all;
    for (const struct region *region = buffer->regions; region < buffer->regions + buffer->part_count; region++) {
        ptrdiff_t low, high;
        if (region->bytes && layout_span(&region->layout, region->bytes, &low, &high)) {
            lowest = least(lowest, (uintptr_t)(region->start + low));
            highest = most(highest, (uintptr_t)(region->start + high));
        }
    }
    region_set(&all, (char *)lowest, highest ? highest - lowest : 0);
    return all;
}

/* Both sides may be parts of one array. Plain blocks that overlap are refused; strided ones are sent from a copy. */
static bool separate(struct buffer *send, const struct buffer *receive) {
    struct region out = hull(send), in = hull(receive);
    bool strided = false;
    if (!overlap(out.start, out.bytes, in.start, in.bytes))
        return true;
    for (const struct region *a = send->regions; a < send->regions + send->part_count; a++) {
        for (const struct region *b = receive->regions; b < receive->regions + receive->part_count; b++) {
            if (a->layout.depth || b->layout.depth || send->flags & BUFFER_STRICT)
                strided = true;
            else if (overlap(a->start, a->bytes, b->start, b->bytes))
                return refuse_overlap();
        }
    }
    if (!strided)
        return true;
    free(send->packed);
    send->packed = NULL;
    return buffer_cut(send, true, true);
}

static enum outcome prepare_pairs(const struct arguments *arguments, int rank, int size, struct prepared *prepared) {
    struct call *call = &prepared->call;
    struct buffer *send = &prepared->send, *receive = &prepared->receive;
    enum outcome (*read)(struct buffer *, PyObject *, int) =
        call->collective == ALLTOALLV ? buffer_read_v : buffer_read_w;
    bool one_buffer = in_place_or_twice(arguments);
    send->flags |= BUFFER_CUT;
    receive->flags |= BUFFER_CUT;
    TRY(read(receive, arguments->rbuf, size));
    TRY(read(send, one_buffer ? arguments->rbuf : arguments->sbuf, size));
    if (!check_sizes(items_bytes(&send->parts[rank]), items_bytes(&receive->parts[rank]), " for this rank's own block"))
        return OUTCOME_REFUSED;
    if (!buffer_cut(send, true, one_buffer) || !buffer_cut(receive, false, false) || !separate(send, receive))
        return OUTCOME_ERROR;
    call->sends = send->regions;
    call->receives = receive->regions;
    for (int k = 0; k < size; k++)
        prepared->moved += call->sends[k].bytes;
    return OUTCOME_OK;
}

enum outcome arguments_prepare(const struct arguments *arguments, int rank, int size, struct prepared *prepared) {
    int strict = arguments->strict ? BUFFER_STRICT : 0;
    prepared->call = (struct call){.collective = arguments->collective, .element = TYPE_OTHER, .op = OP_SUM};
    prepared->element = TYPE_OTHER;
    prepared->nbytes = prepared->moved = 0;
    buffer_init(&prepared->send, "sbuf", strict);
    buffer_init(&prepared->receive, "rbuf", strict | BUFFER_WRITTEN);
    switch (arguments->collective) {
    case ALLTOALL:
    case ALLGATHER:
        return prepare_blocks(arguments, rank, (size_t)size, prepared);
    case ALLTOALLV:
    case ALLTOALLW:
        return prepare_pairs(arguments, rank, size, prepared);
    case ALLGATHERV:
        return prepare_allgatherv(arguments, rank, size, prepared);
    case BCAST:
        return prepare_bcast(arguments, rank, size, prepared);
    case BARRIER:
        return OUTCOME_OK;
    default:
        return prepare_reduction(arguments, rank, (size_t)size, prepared);
    }
}
