/* The shape rules. Every collective takes the same steps, and its row says what each of them means. */
#include "python/arguments.h"

#include "base/copy.h"
#include "base/reduce.h"
#include "python/overlap.h"

/* Each row gets its own copy of these, in which the compiler has decided all that the row decides. */
#define PER_ROW static inline __attribute__((always_inline))

#define TRY(expression)                                                                                                \
    do {                                                                                                               \
        enum outcome outcome = (expression);                                                                           \
        if (outcome != OUTCOME_OK)                                                                                     \
            return outcome;                                                                                            \
    } while (0)

/* What one rank brings to a call. */
struct sides {
    const struct row *row;
    int rank, size;
    bool strict;
    bool untouched;           /* the call is only checked */
    PyObject *input, *output; /* NULL where there is nothing to read */
    bool in_place;            /* the input lies in the output buffer */
    bool keeps_output;        /* the output buffer is checked, and gets no result */
};

PER_ROW bool has_parts(enum shape shape) { return shape == SHAPE_COUNTS || shape == SHAPE_TYPES; }

PER_ROW bool read_root(const struct arguments *arguments, int size, int *root) {
    PyObject *given = arguments->root, *truncated = NULL;
    if (given && !PyLong_CheckExact(given)) {
        /* mpi4py also takes what only converts to an integer, such as a float. */
        if (arguments->strict && PyNumber_Check(given) && !(given = truncated = PyNumber_Long(given)))
            return false;
        if (!PyIndex_Check(given))
            return REFUSE(TypeError, "root must be an integer, not %R", Py_TYPE(given));
    }
    Py_ssize_t value = given ? PyNumber_AsSsize_t(given, NULL) : 0;
    Py_XDECREF(truncated);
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
    for (int k = 0; k < OP_AVG; k++)
        if (PyObject_RichCompareBool(object, py.ops[k], Py_EQ) == 1)
            *op = k;
    return true;
}

PER_ROW bool says_in_place(PyObject *object) {
    return object == py.in_place || object == Py_None || (!PyArray_CheckExact(object) && buffer_lists_in_place(object));
}

/* To mpi4py, MPI.IN_PLACE is an empty buffer, and some libraries take it for that off the root. */
PER_ROW bool allow_off_root(const struct sides *sides, PyObject *object, const char *name) {
    return (sides->strict && sides->row->size == SIZE_NONE && object == py.in_place) ||
           REFUSE(TypeError, "%s must be an array on this rank; only the root can do without", name);
}

PER_ROW bool choose_sides(const struct arguments *arguments, int root, struct sides *sides) {
    const struct row *row = sides->row;
    PyObject *sbuf = arguments->sbuf, *rbuf = arguments->rbuf;
    bool sends = row->flow != FLOW_FROM_ROOT || sides->rank == root;
    bool receives = row->flow == FLOW_TO_ROOT ? sides->rank == root : row->flow != FLOW_BELOW_SELF || sides->rank > 0;
    /* mpi4py ignores the output buffer only off a root. */
    sides->keeps_output = !receives && sides->strict && !row_is_rooted(row);
    sides->input = sends ? sbuf : NULL;
    sides->output = receives || sides->keeps_output ? rbuf : NULL;
    switch ((enum in_place)row->in_place) {
    case IN_PLACE_NEVER:
        return true;
    case IN_PLACE_ALWAYS:
        sides->input = sends ? rbuf : NULL;
        sides->output = sends ? NULL : rbuf;
        return true;
    case IN_PLACE_STAYS:
        if (!says_in_place(rbuf))
            return true;
        if (!sends)
            return allow_off_root(sides, rbuf, "rbuf");
        sides->output = NULL;
        return true;
    case IN_PLACE_START:
        if (!says_in_place(sbuf) && (sbuf != rbuf || sides->strict))
            return true;
        if (has_parts(row->input) || (!sides->output && !sides->strict)) {
            sides->input = rbuf;
            sides->in_place = sides->output;
            return true;
        }
        break;
    case IN_PLACE_OWN_BLOCK:
        if (!says_in_place(sbuf))
            return true;
        break;
    }
    if (!sides->output)
        return allow_off_root(sides, sbuf, "sbuf");
    sides->input = NULL;
    sides->in_place = true;
    return true;
}

PER_ROW enum outcome read_side(struct buffer *buffer, PyObject *object, enum shape shape, int size) {
    buffer->flags |= shape == SHAPE_ONE ? 0 : BUFFER_CUT;
    switch (shape) {
    case SHAPE_NONE:
        return OUTCOME_OK;
    case SHAPE_ONE:
    case SHAPE_SLICES:
        return buffer_read(buffer, object, 1);
    case SHAPE_BLOCKS:
        return buffer_read(buffer, object, (size_t)size);
    case SHAPE_COUNTS:
        return buffer_read_v(buffer, object, size);
    case SHAPE_TYPES:
        return buffer_read_w(buffer, object, size);
    }
    __builtin_unreachable();
}

static bool sum_slices(const struct prepared *prepared, int size, size_t whole) {
    size_t sum = 0;
    for (int k = 0; k < size; k++)
        if (__builtin_add_overflow(sum, prepared->slices[k].bytes, &sum))
            sum = SIZE_MAX;
    return sum == whole ||
           REFUSE(ValueError, "the ranks' blocks add up to %zu bytes, but the input has %zu", sum, whole);
}

/* Without counts, a rank knows only the size of its own slice. */
static bool read_slices(PyObject *counts, struct sides sides, const struct buffer *source, struct prepared *prepared) {
    size_t size = (size_t)sides.size, item = source->whole.type->size;
    if (!(prepared->slices = PyMem_Calloc(size, sizeof *prepared->slices + sizeof(Py_ssize_t))))
        return PyErr_NoMemory();
    Py_ssize_t *values = (Py_ssize_t *)(prepared->slices + size);
    if (counts && counts != Py_None) {
        if (!buffer_read_list("counts", counts, "count", false, values, sides.size))
            return false;
        for (size_t k = 0; k < size; k++)
            if (__builtin_mul_overflow(values[k], item, &prepared->slices[k].bytes))
                prepared->slices[k].bytes = SIZE_MAX;
    } else if (sides.in_place) {
        return REFUSE(TypeError, "a call in place needs counts, since rbuf doesn't tell the size of this rank's block");
    } else {
        prepared->slices[sides.rank].bytes = prepared->call.own_bytes = items_bytes(&prepared->receive.whole);
        prepared->lacks_counts = size > 1;
    }
    return prepared->lacks_counts || sum_slices(prepared, sides.size, items_bytes(&source->whole));
}

static void place_slices(struct prepared *prepared, int size) {
    const char *next = prepared->call.input;
    for (struct region *slice = prepared->slices; slice < prepared->slices + size; slice++) {
        region_set(slice, next, slice->bytes);
        next += slice->bytes;
    }
    prepared->call.sends = prepared->slices;
}

bool arguments_take_counts(struct prepared *prepared, const size_t *bytes, int size) {
    for (int k = 0; k < size; k++)
        prepared->slices[k].bytes = bytes[k];
    prepared->lacks_counts = false;
    if (!sum_slices(prepared, size, prepared->call.bytes))
        return false;
    place_slices(prepared, size);
    return true;
}

/* The size of the block that goes from this rank to itself. */
PER_ROW size_t own_bytes(const struct prepared *prepared, const struct buffer *buffer, enum shape shape,
                         const struct sides *sides) {
    if (has_parts(shape))
        return items_bytes(&buffer->parts[sides->rank]);
    if (shape == SHAPE_SLICES)
        return prepared->slices[sides->rank].bytes;
    return shape == SHAPE_BLOCKS ? quotient(items_bytes(&buffer->whole), (size_t)sides->size)
                                 : items_bytes(&buffer->whole);
}

/* Fills in the sizes that the engine, the tables and the statistics see. */
PER_ROW void measure(struct prepared *prepared, const struct sides *sides, const struct buffer *source, size_t block) {
    struct call *call = &prepared->call;
    const struct row *row = sides->row;
    switch ((enum size)row->size) {
    case SIZE_NONE:
        call->own_bytes = block;
        prepared->moved = buffer_bytes(has_parts(row->input) || !sides->output ? source : &prepared->receive);
        return;
    case SIZE_BLOCK:
        prepared->nbytes = call->bytes = block;
        break;
    case SIZE_MEAN_BLOCK:
        call->bytes = buffer_bytes(&prepared->receive);
        prepared->nbytes = quotient(call->bytes, (size_t)sides->size);
        break;
    case SIZE_INPUT:
        prepared->nbytes = items_bytes(&source->whole);
        call->bytes = row->input == SHAPE_BLOCKS ? block : prepared->nbytes;
        break;
    }
    prepared->moved = prepared->nbytes;
}

static bool refuse_types(const char *function, int first, int second) {
    Py_XDECREF(PyObject_CallMethod(py.support, function, "ii", first, second));
    return false;
}

/* Leaves to the library what acoll has no kernel for and the library may have. */
PER_ROW bool check_elements(struct prepared *prepared, const struct sides *sides, const struct buffer *source) {
    struct call *call = &prepared->call;
    call->element = prepared->element;
    if (sides->input && sides->output && prepared->receive.whole.type->element != call->element)
        return refuse_types("refuse_elements", call->element, prepared->receive.whole.type->element);
    if (sides->strict && call->op < OP_AVG && items_bytes(&source->whole) == 0) {
        /* Libraries don't mind if the ranks give different types to nothing. */
        prepared->element = call->element = TYPE_INT32;
        return true;
    }
    if (call->op == OP_OTHER || reduce_supports(call->element, call->op))
        return true;
    if (call->op == OP_AVG || !(sides->strict || (call->element == TYPE_OTHER && !source->bare)))
        return refuse_types("refuse_pairing", call->element, call->op);
    call->op = OP_OTHER;
    return true;
}

PER_ROW bool may_be_short(const struct sides *sides, size_t sent, size_t room) {
    return sent < room && sides->strict && !sides->untouched && !sides->row->reduces;
}

/* Libraries let a block be shorter than the room for it, and leave the rest of that room alone. */
static enum outcome fit_own_block(struct prepared *prepared, struct sides sides, size_t sent, size_t room) {
    const struct row *row = sides.row;
    struct buffer *receive = &prepared->receive;
    size_t blocks = row->output == SHAPE_BLOCKS ? (size_t)sides.size : 1;
    struct items *own = &receive->parts[has_parts(row->output) ? sides.rank : 0], kept = *own;
    if (may_be_short(&sides, sent, room) && items_shorten(&kept, sent)) {
        if (blocks > 1)
            return buffer_narrow(receive, &kept, sides.size);
        *own = kept;
        return OUTCOME_OK;
    }
    prepared->call.bytes = sent;
    PyErr_Format(PyExc_ValueError, "rbuf is too %s: it has %zu bytes%s, and sbuf calls for %zu",
                 room < sent ? "small" : "large", room * blocks,
                 has_parts(row->output) ? " for this rank's own block" : "", sent * blocks);
    return row->reduces ? OUTCOME_ERROR : OUTCOME_REFUSED;
}

/* Where this rank's block starts in a side with a block for each rank, or NULL if it is strided. */
PER_ROW char *own_start(const char *flat, const struct region *regions, size_t bytes, int rank) {
    if (regions)
        return regions[rank].layout.depth ? NULL : regions[rank].start;
    return (char *)flat + (size_t)rank * bytes;
}

/* Recognises a call in place that was spelled with two buffers. */
PER_ROW bool is_in_place(const struct call *call, const struct sides *sides) {
    switch ((enum in_place)sides->row->in_place) {
    case IN_PLACE_START:
        return call->input == call->output && call->input && sides->row->input == sides->row->output;
    case IN_PLACE_OWN_BLOCK:
        return call->input == own_start(call->output, call->receives, call->bytes, sides->rank);
    case IN_PLACE_STAYS:
        return call->output == own_start(call->input, call->sends, call->bytes, sides->rank);
    case IN_PLACE_NEVER:
    case IN_PLACE_ALWAYS:
        return false;
    }
    __builtin_unreachable();
}

PER_ROW void point_in_place(struct call *call, const struct sides *sides) {
    const struct row *row = sides->row;
    if (row->in_place == IN_PLACE_STAYS)
        call->output = NULL;
    else if (row->in_place == IN_PLACE_START)
        call->input = call->output;
    else
        call->input = row_is_rooted(row) ? NULL : own_start(call->output, call->receives, call->bytes, sides->rank);
}

/* Turns the buffers into addresses and regions. */
PER_ROW bool lay_out(struct prepared *prepared, const struct sides *sides) {
    struct call *call = &prepared->call;
    const struct row *row = sides->row;
    struct buffer *send = &prepared->send, *receive = &prepared->receive;
    if (sides->input && has_parts(row->input)) {
        if (!buffer_cut(send, true, sides->in_place))
            return false;
        call->sends = send->regions;
    } else if (sides->input && !buffer_flatten(send, true, (char **)&call->input)) {
        return false;
    }
    bool filled = sides->in_place || sides->keeps_output || call->takes_less;
    if (sides->output && has_parts(row->output)) {
        if (!buffer_cut(receive, filled, row->size == SIZE_MEAN_BLOCK && !receive->parts->type->dense))
            return false;
        call->receives = receive->regions;
    } else if (sides->output && !buffer_flatten(receive, filled, &call->output)) {
        return false;
    }
    return true;
}

/* Leaves the input either exactly in its place in the output, or apart from it. */
PER_ROW enum outcome relate(struct prepared *prepared, const struct sides *sides) {
    struct call *call = &prepared->call;
    const struct row *row = sides->row;
    struct buffer *send = &prepared->send, *receive = &prepared->receive;
    if (row->in_place == IN_PLACE_ALWAYS)
        call->input = call->output = sides->input ? (char *)call->input : call->output;
    if (sides->in_place && !has_parts(row->input)) {
        point_in_place(call, sides);
        if (sides->input && !buffer_set_aside(send))
            return OUTCOME_ERROR;
        if (sides->input)
            copy_bytes((char *)call->input, send->packed, items_bytes(&send->whole), false);
        return OUTCOME_OK;
    }
    if (!sides->input || !sides->output ||
        (!call->sends && !call->receives &&
         !overlap(call->input, items_bytes(&send->whole), call->output, items_bytes(&receive->whole))))
        return OUTCOME_OK;
    if (!is_in_place(call, sides))
        return overlap_resolve(prepared, sides->size, !sides->strict || sides->untouched);
    /* Here libraries refuse one buffer as both, before they send anything. Open MPI lets a single element pass. */
    bool to_root = row->flow == FLOW_TO_ROOT, to_all = row->flow == FLOW_ALL && send->whole.count > 1;
    if (sides->strict && row->reduces && (to_root || to_all) && !overlap_refuse())
        return to_root ? OUTCOME_ERROR : OUTCOME_REFUSED;
    point_in_place(call, sides);
    return OUTCOME_OK;
}

static bool lies_flat(const struct buffer *buffer) {
    return buffer->part_count && buffer->parts == &buffer->whole && buffer->whole.type->dense && !buffer->strided;
}

PER_ROW enum outcome prepare(const struct row *row, const struct arguments *arguments, int rank, int size,
                             bool untouched, struct prepared *prepared) {
    struct sides sides = {.row = row, .rank = rank, .size = size, .strict = arguments->strict, .untouched = untouched};
    struct call *call = &prepared->call;
    struct buffer *send = &prepared->send, *receive = &prepared->receive;
    int flags = (sides.strict ? BUFFER_STRICT : 0) | (untouched ? BUFFER_UNTOUCHED : 0);
    *call = (struct call){.collective = arguments->collective, .element = TYPE_OTHER, .op = OP_SUM};
    call->takes_less = sides.strict && row->size == SIZE_NONE;
    prepared->element = TYPE_OTHER;
    prepared->nbytes = prepared->moved = 0;
    prepared->slices = NULL;
    prepared->lacks_counts = false;
    buffer_init(send, row->in_place == IN_PLACE_ALWAYS ? "buf" : "sbuf", flags);
    buffer_init(receive, row->in_place == IN_PLACE_ALWAYS ? "buf" : "rbuf", flags | BUFFER_WRITTEN);
    if (row->input == SHAPE_NONE)
        return OUTCOME_OK;
    if ((row->reduces && !read_op(arguments->op, &call->op)) ||
        (row_is_rooted(row) && !read_root(arguments, size, &call->root)) ||
        !choose_sides(arguments, call->root, &sides))
        return OUTCOME_ERROR;

    enum shape output = sides.in_place && row->in_place == IN_PLACE_START ? row->input : row->output;
    if (sides.output)
        TRY(read_side(receive, sides.output, output, size));
    if (sides.input)
        TRY(read_side(send, sides.input, row->input, size));
    const struct buffer *source = sides.input ? send : receive;
    if (row->input != SHAPE_TYPES)
        prepared->element = (row->reduces || !sides.output ? source : receive)->parts->type->element;
    if (row->reduces && !check_elements(prepared, &sides, source))
        return OUTCOME_ERROR;
    if (row->input == SHAPE_SLICES && !read_slices(arguments->counts, sides, source, prepared))
        return OUTCOME_ERROR;

    size_t block = own_bytes(prepared, source, sides.input ? row->input : output, &sides);
    size_t room = sides.input && sides.output ? own_bytes(prepared, receive, output, &sides) : block;
    /* In an allgather, libraries put a short block in its place, and then pass on all of that room. */
    if (row->in_place == IN_PLACE_OWN_BLOCK && row->flow == FLOW_ALL && may_be_short(&sides, block, room))
        sides.in_place = true;
    else if (block != room)
        TRY(fit_own_block(prepared, sides, block, room));
    measure(prepared, &sides, source, sides.in_place ? room : block);
    if (call->op == OP_OTHER) {
        prepared->lacks_counts = false;
        return OUTCOME_OK;
    }
    if ((send->strided || receive->strided) && row->in_place == IN_PLACE_START && !overlap_check_strided(send, receive))
        return OUTCOME_ERROR;
    /* What needs a copy can't overlap. */
    if (untouched && !(lies_flat(send) && lies_flat(receive)))
        return OUTCOME_OK;
    TRY(lay_out(prepared, &sides));
    TRY(relate(prepared, &sides));
    if (sides.keeps_output)
        call->output = NULL;
    if (prepared->slices && !prepared->lacks_counts)
        place_slices(prepared, size);
    return OUTCOME_OK;
}

enum outcome arguments_prepare(const struct arguments *arguments, int rank, int size, struct prepared *prepared) {
    switch ((enum collective)arguments->collective) {
#define CASE(number, ...)                                                                                              \
    case number:                                                                                                       \
        return prepare(&collective_rows[number], arguments, rank, size, false, prepared);
        EACH_COLLECTIVE(CASE)
    case COLLECTIVES:
        break;
    }
    __builtin_unreachable();
}

enum outcome arguments_check(const struct arguments *arguments, int rank, int size, struct prepared *prepared) {
    return prepare(&collective_rows[arguments->collective], arguments, rank, size, true, prepared);
}

void arguments_close_after_error(struct prepared *prepared) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    arguments_close(prepared);
    PyErr_Restore(kind, error, traceback);
}
