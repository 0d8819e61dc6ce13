/* The handlers' functions may run without the GIL. What the pool doesn't take goes to NumPy's own handler. */
#include "python/arrays/allocator.h"

#include "base/layout.h"
#include "os/pool.h"

static PyDataMemAllocator usual;

/* Shorter messages go through the segment anyway. */
enum { AUTOMATIC_FROM = 32 << 10 };

static enum sharing sharing_of(void *context) { return (enum sharing)(uintptr_t)context; }

static void *from_pool(void *context, size_t bytes, bool zeroed) {
    enum sharing sharing = sharing_of(context);
    return sharing == EXPLICIT || bytes >= AUTOMATIC_FROM ? pool_allocate(bytes, zeroed, sharing) : NULL;
}

static void *allocate(void *context, size_t bytes) {
    void *start = from_pool(context, bytes, false);
    return start ? start : usual.malloc(usual.ctx, bytes);
}

static void *allocate_zeros(void *context, size_t count, size_t size) {
    size_t bytes;
    void *start = __builtin_mul_overflow(count, size, &bytes) ? NULL : from_pool(context, bytes, true);
    return start ? start : usual.calloc(usual.ctx, count, size);
}

static void release(void *context, void *start, size_t bytes) {
    (void)context;
    if (pool_usable_bytes(start))
        pool_free(start);
    else
        usual.free(usual.ctx, start, bytes);
}

/* In steps of about a sixteenth, which spares an array that grows row by row most of its remappings. Unlike malloc,
 * this gives no advice on huge pages, which would split the mapping and make the C library copy. */
static void *resize_ordinary(void *start, size_t bytes) {
    if (bytes >= AUTOMATIC_FROM && bytes <= SIZE_MAX / 2)
        bytes = round_up(bytes, ((size_t)1 << (63 - __builtin_clzl(bytes))) / 16);
    return usual.realloc(usual.ctx, start, bytes);
}

/* An array that grows tends to grow again. An automatic one becomes ordinary, which grows with no copy, and an
 * explicit one gets room to spare. */
static void *resize(void *context, void *start, size_t bytes) {
    size_t room = pool_usable_bytes(start);
    if (!room)
        return resize_ordinary(start, bytes);
    if (bytes <= room && bytes >= room / 2)
        return start;
    size_t wanted = bytes > room ? most(bytes, room + room / 2) : bytes;
    void *moved = sharing_of(context) == EXPLICIT ? pool_allocate(wanted, false, EXPLICIT) : NULL;
    if (moved || (moved = resize_ordinary(NULL, bytes))) {
        memcpy(moved, start, least(room, bytes));
        pool_free(start);
    }
    return moved;
}

static PyDataMem_Handler handlers[] = {
    [EXPLICIT] = {"acoll_shared", 1, {(void *)EXPLICIT, allocate, allocate_zeros, resize, release}},
    [AUTOMATIC] = {"acoll_shared_large", 1, {(void *)AUTOMATIC, allocate, allocate_zeros, resize, release}},
};

static PyObject *memory_handler(PyObject *module, PyObject *automatic) {
    (void)module;
    PyDataMem_Handler *numpy_own = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!numpy_own)
        return NULL;
    usual = numpy_own->allocator;
    return PyCapsule_New(&handlers[automatic == Py_True ? AUTOMATIC : EXPLICIT], "mem_handler", NULL);
}

static PyObject *set_memory_handler(PyObject *module, PyObject *handler) {
    (void)module;
    return PyCapsule_GetPointer(handler, "mem_handler") ? PyDataMem_SetHandler(handler) : NULL;
}

PyMethodDef allocator_functions[] = {
    {"memory_handler", memory_handler, METH_O,
     "memory_handler(automatic)\n--\n\nA NumPy memory handler for shared arrays."},
    {"set_memory_handler", set_memory_handler, METH_O,
     "set_memory_handler(handler)\n--\n\nMake NumPy use it in this context, and return the previous one."},
    {NULL, NULL, 0, NULL},
};
