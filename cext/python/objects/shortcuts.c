#include "python/objects/shortcuts.h"

#include <fenv.h>

#include "base/reduce.h"
#include "python/objects/codec.h"
#include "python/objects/exchange.h"
#include "python/buffers/view.h"

/* What np.errstate can make a warning or an error of in a sum. Testing is much cheaper than clearing. */
enum { TROUBLE = FE_OVERFLOW | FE_INVALID };

static void forget_trouble(void) {
    if (fetestexcept(TROUBLE))
        feclearexcept(TROUBLE);
}

static int element_of(const struct numbers *numbers) { return view_element(numpy_number(numbers->form.type)); }

/* The kernel that does what the op does to these, or OP_OTHER. Kernels don't round products or half types as NumPy
 * does, and MIN, MAX and the logical ops take an array as one value. NumPy's ops make a scalar of a 0-d array. */
static int kernel_for(const struct numbers *numbers, int op) {
    int type = numbers->form.type;
    if (!numbers->is_scalar && !numbers->form.dimensions)
        return OP_OTHER;
    if (op == OP_BAND || op == OP_BOR || op == OP_BXOR)
        return type == NPY_BOOL || PyTypeNum_ISINTEGER(type) ? op : OP_OTHER;
    if (op == OP_SUM)
        return type == NPY_BOOL ? OP_LOR : type == NPY_HALF ? OP_OTHER : op;
    if (op == OP_PROD)
        return type == NPY_BOOL ? OP_LAND : PyTypeNum_ISINTEGER(type) && !numbers->is_scalar ? op : OP_OTHER;
    return OP_OTHER;
}

struct fold {
    const struct message *all;
    struct numbers numbers;
    int size, element, kernel;
    bool wrapped; /* a sum of integer scalars, of which NumPy warns */
};

/* By the top bits of the operands and of their sum. */
static bool sum_wraps(int type, int left, int right, int sum) {
    return (PyTypeNum_ISSIGNED(type) ? (left ^ sum) & (right ^ sum) : (left & right) | ((left | right) & ~sum)) & 0x80;
}

/* The ranks from `first` on, up to `span` of them, grouped as in mpi4py's tree. So even the rounding is the same. */
static const char *fold_numbers(struct fold *fold, int first, int span, char *room) {
    const struct numbers *numbers = &fold->numbers;
    if (span == 1)
        return fold->all[first].head + numbers->description_bytes;
    const char *left = fold_numbers(fold, first, span / 2, room);
    if (first + span / 2 >= fold->size)
        return left;
    char other_room[SHORT_BYTES];
    const char *right = fold_numbers(fold, first + span / 2, span / 2, other_room);
    bool may_wrap = numbers->is_scalar && fold->kernel == OP_SUM && PyTypeNum_ISINTEGER(numbers->form.type);
    size_t top = NPY_BYTE_ORDER == NPY_LITTLE_ENDIAN ? numbers->bytes - 1 : 0;
    int left_top = may_wrap ? left[top] : 0;
    reduce_pair(room, left, right, quotient(numbers->bytes, element_bytes[fold->element]), fold->element, fold->kernel);
    fold->wrapped |= may_wrap && sum_wraps(numbers->form.type, left_top, right[top], room[top]);
    return room;
}

static int whole_span(int size) { return 1 << (32 - __builtin_clz((unsigned)size - 1)); }

static PyObject *by_kernel(const struct session *session, const struct message *all) {
    struct fold fold; /* not cleared, for the size of the shape */
    char room[SHORT_BYTES];
    if (!decode_numbers(all, &fold.numbers) ||
        (fold.kernel = kernel_for(&fold.numbers, session->op_number)) == OP_OTHER)
        return NULL;
    for (int k = 1; k < session->size; k++)
        if (all[k].envelope.head_bytes != all->envelope.head_bytes ||
            memcmp(all[k].head, all->head, fold.numbers.description_bytes))
            return NULL;
    fold.all = all;
    fold.size = session->size;
    fold.element = element_of(&fold.numbers);
    fold.wrapped = false;
    forget_trouble();
    fold.numbers.start = (char *)fold_numbers(&fold, 0, whole_span(session->size), room);
    fold.numbers.form.read_only = false;
    return fold.wrapped || fetestexcept(TROUBLE) ? NULL : numbers_make(&fold.numbers);
}

static PyObject *fold_objects(const struct session *session, const struct message *all, int first, int span) {
    if (span == 1)
        return decode(&all[first]);
    PyObject *left = fold_objects(session, all, first, span / 2);
    if (!left || first + span / 2 >= session->size)
        return left;
    PyObject *right = fold_objects(session, all, first + span / 2, span / 2);
    PyObject *result = right ? session_op(session, left, right) : NULL;
    Py_DECREF(left);
    Py_XDECREF(right);
    return result;
}

static bool is_arithmetic(int op) {
    return op == OP_SUM || op == OP_PROD || op == OP_BAND || op == OP_BOR || op == OP_BXOR;
}

enum shortcut shortcut_short(struct session *session, const struct message *all, PyObject **result) {
    bool has_numpy = false;
    size_t bytes = 0;
    for (int k = 0; k < session->size; k++) {
        if (!message_is_native(&all[k]) || all[k].envelope.part_count || !eager_holds(SLOT_ROOM, &all[k]))
            return SHORTCUT_DECLINED;
        has_numpy |= all[k].envelope.kind == KIND_NUMPY;
        bytes += all[k].envelope.head_bytes;
    }
    if (has_numpy && is_arithmetic(session->op_number))
        *result = by_kernel(session, all);
    else if (bytes <= SHORTCUT_DECODED_BYTES)
        *result = fold_objects(session, all, 0, whole_span(session->size));
    if (*result)
        return SHORTCUT_TAKEN;
    /* These come of the operands, and so on all ranks. */
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_ValueError) &&
        !PyErr_ExceptionMatches(PyExc_ArithmeticError))
        return SHORTCUT_FAILED;
    PyErr_Clear();
    return SHORTCUT_DECLINED;
}

bool shortcut_suits(const struct session *session, const struct message *message) {
    struct numbers numbers;
    return message->parts && decode_numbers(message, &numbers) && kernel_for(&numbers, session->op_number) != OP_OTHER;
}

bool shortcut_alike(const struct message *one, const struct message *other) {
    return one->head && other->head && !memcmp(&one->envelope, &other->envelope, sizeof one->envelope) &&
           !memcmp(one->head, other->head, one->envelope.head_bytes);
}

enum shortcut shortcut_long(struct session *session, const struct message *own, PyObject **result) {
    struct numbers numbers;
    decode_numbers(own, &numbers);
    struct call call = {session->collective, element_of(&numbers), kernel_for(&numbers, session->op_number),
                        session->root,       numbers.bytes,        .input = numbers.start};
    int sources = call_source_count(&call, session->rank, session->size);
    numbers.start = NULL;
    numbers.form.read_only &= sources == 1; /* then the result is a copy, and no op's */
    PyObject *array = sources ? numbers_make(&numbers) : Py_NewRef(Py_None);
    if (!array) {
        context_fail(session->context, FAULT_MEMORY, -1, 0);
        return SHORTCUT_FAILED;
    }
    call.output = sources ? PyArray_DATA((PyArrayObject *)array) : NULL;
    forget_trouble();
    bool done = exchange_call(session, call);
    /* Each rank has added only its slice. */
    char trouble = fetestexcept(TROUBLE) != 0;
    if (!PyTypeNum_ISFLOAT(numbers.form.type) && !PyTypeNum_ISCOMPLEX(numbers.form.type))
        trouble = false;
    else if (done)
        done = exchange_call(
            session, (struct call){ALLREDUCE, TYPE_UINT8, OP_BOR, .bytes = 1, .input = &trouble, .output = &trouble});
    if (!done) {
        Py_INCREF(own->parts->owner); /* a late peer may still use both arrays, so they are never released */
        return SHORTCUT_FAILED;
    }
    if (trouble)
        Py_DECREF(array);
    *result = trouble ? NULL : array;
    return trouble ? SHORTCUT_DECLINED : SHORTCUT_TAKEN;
}
