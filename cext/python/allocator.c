/* The handlers' functions may run without the GIL. What the pool doesn't take goes to NumPy's own handler. */
#include "python/allocator.h"

#include "base/layout.h"
#include "os/pool.h"

static PyDataMemAllocator usual;

static void *allocate(void *threshold, size_t bytes) {
    void *start = bytes >= (size_t)threshold ? pool_allocate(bytes, false) : NULL;
    return start ? start : usual.malloc(usual.ctx, bytes);
}

static void *allocate_zeros(void *threshold, size_t count, size_t size) {
    size_t bytes;
    void *start =
        !__builtin_mul_overflow(count, size, &bytes) && bytes >= (size_t)threshold ? pool_allocate(bytes, true) : NULL;
    return start ? start : usual.calloc(usual.ctx, count, size);
}

static void release(void *threshold, void *start, size_t bytes) {
    (void)threshold;
    if (pool_holds(start, 0))
        pool_free(start);
    else
        usual.free(usual.ctx, start, bytes);
}

static void *resize(void *threshold, void *start, size_t bytes) {
    if (!pool_holds(start, 0))
        return usual.realloc(usual.ctx, start, bytes);
    size_t room = pool_usable_bytes(start);
    if (bytes <= room && bytes >= room / 2)
        return start;
    void *moved = allocate(threshold, bytes);
    if (moved) {
        memcpy(moved, start, least(room, bytes));
        pool_free(start);
    }
    return moved;
}

static PyDataMem_Handler handlers[] = {
    {"acoll_shared", 1, {(void *)0, allocate, allocate_zeros, resize, release}},
    {"acoll_shared_large", 1, {(void *)(32 << 10), allocate, allocate_zeros, resize, release}},
};

static PyObject *memory_handler(PyObject *module, PyObject *large_only) {
    (void)module;
    PyDataMem_Handler *numpy_own = PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!numpy_own)
        return NULL;
    usual = numpy_own->allocator;
    return PyCapsule_New(&handlers[large_only == Py_True], "mem_handler", NULL);
}

static PyObject *set_memory_handler(PyObject *module, PyObject *handler) {
    (void)module;
    return PyCapsule_GetPointer(handler, "mem_handler") ? PyDataMem_SetHandler(handler) : NULL;
}

PyMethodDef allocator_functions[] = {
    {"memory_handler", memory_handler, METH_O,
     "memory_handler(large_only)\n--\n\nA NumPy memory handler for shared arrays."},
    {"set_memory_handler", set_memory_handler, METH_O,
     "set_memory_handler(handler)\n--\n\nMake NumPy use it in this context, and return the previous one."},
    {NULL, NULL, 0, NULL},
};
