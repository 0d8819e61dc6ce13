/* Time, and ways to pass it. */
#pragma once
#include <stdint.h>
#include <time.h>

static inline uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Cheaper, and its pace is right within a factor of four. */
static inline uint64_t rough_ns(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc() / 4;
#else
    return now_ns();
#endif
}

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline void nap(long ns) { nanosleep(&(struct timespec){0, ns}, NULL); }
