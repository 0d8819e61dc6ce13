/* Copying contiguous bytes. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

void copy_long(void *to, const void *from, size_t bytes, bool stream);

/* The C library streams a huge copy where this CPU should. It can't tell that a short one is a piece of such a copy. */
enum { MEMCPY_NEVER, MEMCPY_IF_HUGE, MEMCPY_ALWAYS };

/* When copy_long leaves ordinary stores to the C library. It holds for the process, and affects only the speed. */
void copy_prefer_memcpy(int when);

/* Orders streaming stores before whatever tells another thread of them. */
void copy_fence(void);

static inline void prefetch_to_write(const void *address) {
#if defined(__x86_64__) /* the builtin would only read, unless the build targets newer CPUs */
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline void copy_bytes(void *to, const void *from, size_t bytes, bool stream) {
    char *t = to;
    const char *f = from;
    if (bytes >= 8 && bytes <= 16) {
        memcpy(t, f, 8);
        memcpy(t + bytes - 8, f + bytes - 8, 8);
    } else if (bytes > 1024) {
        copy_long(to, from, bytes, stream);
    } else if (bytes) {
        memcpy(to, from, bytes);
    }
}

static inline __attribute__((always_inline)) bool overlap(const char *a, size_t a_bytes, const char *b,
                                                          size_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* The two may overlap. */
static inline void move_bytes(void *to, const void *from, size_t bytes) {
    if (!overlap(to, bytes, from, bytes))
        copy_bytes(to, from, bytes, false);
    else if (to != from)
        memmove(to, from, bytes);
}
