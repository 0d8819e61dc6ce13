#include "base/copy.h"

#include <stdatomic.h>
#include <stdint.h>

static _Atomic size_t memcpy_from = SIZE_MAX;

void copy_prefer_memcpy(int when) {
    static const size_t from[] = {[MEMCPY_NEVER] = SIZE_MAX, [MEMCPY_IF_HUGE] = 1 << 20, [MEMCPY_ALWAYS] = 0};
    atomic_store_explicit(&memcpy_from, from[when], memory_order_relaxed);
}

#if defined(__x86_64__)
#include <immintrin.h>

/* From about 2 KiB glibc uses `rep movsb`, which on AMD's Zen 3 runs ten times slower than this loop when the two
 * addresses are nearly equal modulo 4 KiB, as those of NumPy arrays often are. On Intel's Skylake it is twice as
 * fast within the cache. */
__attribute__((target("avx2"))) static inline void copy_avx2(char *to, const char *from, size_t bytes, bool stream) {
    enum { AHEAD = 1024 };
    memcpy(to, from, 64);
    size_t done = 64 - ((uintptr_t)to & 63);
    for (; done + 128 <= bytes; done += 128) {
        __m256i lanes[4];
        for (size_t at = done + AHEAD; at < done + AHEAD + 128 && done + AHEAD + 128 <= bytes; at += 64) {
            __builtin_prefetch(from + at);
            if (!stream)
                prefetch_to_write(to + at);
        }
        for (int k = 0; k < 4; k++)
            lanes[k] = _mm256_loadu_si256((const __m256i *)(from + done + 32 * k));
        for (int k = 0; k < 4; k++) {
            if (stream)
                _mm256_stream_si256((__m256i *)(to + done) + k, lanes[k]);
            else
                _mm256_store_si256((__m256i *)(to + done) + k, lanes[k]);
        }
    }
    memcpy(to + bytes - 128, from + bytes - 128, 128);
}

__attribute__((target("avx2"))) static void copy_cached(char *to, const char *from, size_t bytes) {
    copy_avx2(to, from, bytes, false);
}

__attribute__((target("avx2"))) static void copy_streaming(char *to, const char *from, size_t bytes) {
    copy_avx2(to, from, bytes, true);
}

void copy_long(void *to, const void *from, size_t bytes, bool stream) {
    if (!__builtin_cpu_supports("avx2") ||
        (!stream && bytes >= atomic_load_explicit(&memcpy_from, memory_order_relaxed)))
        memcpy(to, from, bytes);
    else if (stream)
        copy_streaming(to, from, bytes);
    else
        copy_cached(to, from, bytes);
}

void copy_fence(void) { _mm_sfence(); }

#else

void copy_long(void *to, const void *from, size_t bytes, bool stream) {
    (void)stream;
    memcpy(to, from, bytes);
}

void copy_fence(void) {}

#endif
