#include "python/calls/parse.h"

#include "base/hash.h"
#include "base/hot.h"

/* Each row gets its own copy of these, in which the compiler has decided all that the row decides. */
#define PER_ROW static inline __attribute__((always_inline))

PER_ROW bool read_root(PyObject *given, int size, int *root) {
    if (given && !PyLong_CheckExact(given) && !PyIndex_Check(given))
        return REFUSE(TypeError, "root must be an integer, not %R", Py_TYPE(given));
    Py_ssize_t value = given ? PyNumber_AsSsize_t(given, NULL) : 0;
    *root = (int)value;
    return (value >= 0 && value < size) ||
           (!PyErr_Occurred() && REFUSE(ValueError, "root is %zd, but the ranks are 0 to %d", value, size - 1));
}

PER_ROW bool read_op(PyObject *object, int *op) {
    for (*op = 0; object && *op < OP_OTHER; ++*op)
        if (object == py.ops[*op])
            return true;
    if (!object)
        return true;
    if (!PyObject_TypeCheck(object, py.op_type))
        return REFUSE(TypeError, "op must be an MPI.Op or acoll.AVG, not %R", object);
    mpi_handle handle = mpi_read_handle(py.op_handle(object));
    for (int k = 0; k < OP_AVG; k++)
        *op = handle == mpi.is.ops[k] ? k : *op;
    return true;
}

PER_ROW bool says_in_place(PyObject *object) {
    return object == py.in_place || object == Py_None || (!PyArray_CheckExact(object) && buffer_lists_in_place(object));
}

/* Leaves in `sbuf` and `rbuf` what the engine's two sides are to be read from, or NULL. */
PER_ROW bool choose_sides(const struct row *row, int rank, struct arguments *a, PyObject **sbuf, PyObject **rbuf) {
    bool sends = row->flow != FLOW_FROM_ROOT || rank == a->root, stays = row->in_place == IN_PLACE_STAYS;
    bool receives = row->flow == FLOW_TO_ROOT ? rank == a->root : row->flow != FLOW_BELOW_SELF || rank > 0;
    if (row->flow == FLOW_NEIGHBORS && !a->neighbors)
        return REFUSE(ValueError, "comm has no topology; make one with Create_cart or Create_dist_graph_adjacent");
    if (row->flow == FLOW_NEIGHBORS) {
        *sbuf = a->neighbors->degrees[0] ? *sbuf : NULL;
        *rbuf = a->neighbors->degrees[1] ? *rbuf : NULL;
    }
    if ((a->in_place = row->in_place == IN_PLACE_ALWAYS) || row->in_place == IN_PLACE_NEVER)
        return true;
    bool in_place = says_in_place(stays ? *rbuf : *sbuf) || (row->in_place == IN_PLACE_START && *sbuf == *rbuf);
    if (in_place && !(sends && receives) && (row->in_place != IN_PLACE_START || (a->as_mpi && row_is_rooted(row))))
        return REFUSE(TypeError, "%s must be an array on this rank; only the root can do without",
                      stays ? "rbuf" : "sbuf");
    a->in_place = in_place;
    *sbuf = sends && (stays || !in_place) ? *sbuf : NULL;
    *rbuf = (in_place ? !stays : receives) ? *rbuf : NULL;
    return true;
}

PER_ROW enum reading read_side(struct buffer *buffer, PyObject *object, int shape, int size) {
    buffer->cut = shape != SHAPE_ONE;
    return !object                 ? READING_OK
           : shape == SHAPE_TYPES  ? buffer_read_w(buffer, object, size)
           : shape == SHAPE_COUNTS ? buffer_read_v(buffer, object, size)
                                   : buffer_read(buffer, object, shape == SHAPE_BLOCKS ? (size_t)size : 1);
}

/* Without counts, a rank knows only the size of its own slice. */
static enum reading read_slices(PyObject *counts, const struct items *input, int rank, int size, bool in_place,
                                struct buffers *buffers) {
    size_t sum = 0;
    if (!counts && in_place)
        return REFUSE(TypeError, "a call in place needs counts, since rbuf doesn't tell the size of this rank's block");
    if (!(buffers->slices = PyMem_Calloc((size_t)size, sizeof *buffers->slices)))
        return PyErr_NoMemory(), READING_ERROR;
    if (!counts) {
        buffers->own_count = (size_t)(buffers->slices[rank] = (Py_ssize_t)items_bytes(&buffers->receive.whole)) /
                             most(1, input->type->size);
        return READING_OK;
    }
    if (!buffer_read_list("counts", counts, "count", false, buffers->slices, size))
        return READING_ERROR;
    for (Py_ssize_t *slice = buffers->slices; slice < buffers->slices + size; slice++)
        if (__builtin_mul_overflow(*slice, input->type->size, slice) || __builtin_add_overflow(sum, *slice, &sum))
            sum = SIZE_MAX;
    return sum == items_bytes(input) ||
           REFUSE(ValueError, "the ranks' blocks add up to %zu bytes, but the input has %zu", sum, items_bytes(input));
}

static bool refuse_types(const char *function, int first, int second) {
    Py_XDECREF(call_back(function, "(ii)", first, second));
    return false;
}

PER_ROW bool make_side(struct buffer *buffer, int shape, struct side *side) {
    if (buffer->strided && !buffer_follow_strides(buffer))
        return false;
    side->parts = buffer->part_count && shape_has_parts(shape) ? buffer->parts : NULL;
    side->whole = buffer->part_count && !shape_has_parts(shape) ? buffer->whole : (struct items){0};
    return true;
}

static bool read_algorithm(PyObject *name, struct arguments *a) {
    a->algorithm_id = hash_add(0, (uint64_t)PyObject_Hash(name)) | 1;
    return (a->algorithm = PyUnicode_AsUTF8AndSize(name, NULL));
}

PER_ROW enum reading parse_row(int collective, const struct given *given, int rank, int size,
                               const struct neighbors *neighbors, struct buffers *buffers, struct prepared *prepared) {
    const struct row *row = &collective_rows[collective];
    struct arguments *a = &prepared->arguments;
    struct buffer *send = &buffers->send, *receive = &buffers->receive;
    PyObject *sbuf = given->sbuf, *rbuf = given->rbuf;
    enum reading reading;
    *a = (struct arguments){collective, .neighbors = row->flow == FLOW_NEIGHBORS ? neighbors : NULL,
                            .as_mpi = given->as_mpi};
    buffer_init(send, "sbuf", false);
    buffer_init(receive, row->in_place == IN_PLACE_ALWAYS ? "buf" : "rbuf", true);
    buffers->slices = NULL;
    buffers->own_count = 0;
    prepared->regions = NULL;
    if (given->algorithm && !read_algorithm(given->algorithm, a))
        return READING_ERROR;
    if (row->input == SHAPE_NONE)
        return arguments_prepare(prepared, rank, size) == FIT;
    if ((row->reduces && !read_op(given->op, &a->op)) ||
        (row_is_rooted(row) && !read_root(given->root, size, &a->root)) || !choose_sides(row, rank, a, &sbuf, &rbuf))
        return READING_ERROR;
    bool shares = a->in_place && (row->in_place == IN_PLACE_START || row->in_place == IN_PLACE_ALWAYS);
    int output = shares ? row->input : row->output;
    receive->written = call_source_count(&(struct call){collective, .root = a->root}, rank, size) &&
                       !(row->in_place == IN_PLACE_ALWAYS && rank == a->root);
    if ((reading = read_side(receive, rbuf, output, arguments_blocks(a, 1, size))) != READING_OK ||
        (reading = read_side(send, shares ? NULL : sbuf, row->input, arguments_blocks(a, 0, size))) != READING_OK)
        return reading;
    a->on_host = !send->raw && !receive->raw;
    const struct buffer *source = send->part_count ? send : receive;
    int element = row->reduces ? source->whole.type->element : TYPE_OTHER;
    if (row->reduces && rbuf && receive->whole.type->element != element)
        return refuse_types("refuse_elements", element, receive->whole.type->element);
    if (row->input == SHAPE_SLICES &&
        (reading = read_slices(given->counts, &source->whole, rank, size, shares, buffers)) != READING_OK)
        return reading;
    if (row->reduces && a->op == OP_OTHER) {
        a->other_op = mpi_read_handle(py.op_handle(given->op));
        a->operand = buffer_datatype(source);
    }
    a->slices = (size_t *)buffers->slices;
    if (!make_side(send, row->input, &a->send) || !make_side(receive, output, &a->receive))
        return READING_ERROR;
    if (arguments_prepare(prepared, rank, size) != FIT)
        return raise_error(error_latest());
    /* The library may have kernels for a datatype that acoll doesn't know. */
    if (prepared->call.op != a->op && (a->op == OP_AVG || element != TYPE_OTHER || source->bare))
        return refuse_types("refuse_pairing", element, a->op);
    return row->input == SHAPE_SLICES && !given->counts ? READING_LACKS_COUNTS : READING_OK;
}

HOT enum reading parse(const struct given *given, int rank, int size, const struct neighbors *neighbors,
                       struct buffers *buffers, struct prepared *prepared) {
    switch ((enum collective)given->collective) {
#define CASE(number, ...)                                                                                              \
    case number:                                                                                                       \
        return parse_row(number, given, rank, size, neighbors, buffers, prepared);
        EACH_COLLECTIVE(CASE)
    case COLLECTIVES:
        break;
    }
    __builtin_unreachable();
}

/* Releasing a buffer may run its owner's Python code, which must not find an exception pending. */
HOT void parse_close(struct buffers *buffers, struct prepared *prepared) {
    PyObject *error = PyErr_Occurred() ? take_exception() : NULL;
    arguments_close(prepared);
    if (buffers->slices)
        PyMem_Free(buffers->slices);
    buffer_close(&buffers->send);
    buffer_close(&buffers->receive);
    if (error)
        raise_exception(error);
    Py_XDECREF(error);
}

PyObject *given_pack(const struct given *g) {
    return call_back("Arguments", "(iOOONOOO)", g->collective, or_none(g->sbuf), or_none(g->rbuf),
                     g->op ? g->op : py.ops[OP_SUM], g->root ? Py_NewRef(g->root) : PyLong_FromLong(0),
                     or_none(g->algorithm), g->as_mpi ? Py_True : Py_False, or_none(g->counts));
}

bool given_unpack(PyObject *comm, PyObject *packed, struct given *g) {
    int as_mpi;
    if (!PyArg_Parse(packed, "(iOOOOOpO)", &g->collective, &g->sbuf, &g->rbuf, &g->op, &g->root, &g->algorithm, &as_mpi,
                     &g->counts))
        return false;
    if (g->collective < 0 || g->collective >= COLLECTIVES ||
        (g->algorithm != Py_None && !PyUnicode_Check(g->algorithm)))
        return REFUSE(TypeError, "these are not the arguments of a collective");
    g->comm = comm;
    g->as_mpi = as_mpi;
    g->algorithm = g->algorithm == Py_None ? NULL : g->algorithm;
    g->op = g->op == Py_None ? NULL : g->op;
    g->counts = g->counts == Py_None ? NULL : g->counts;
    return true;
}
