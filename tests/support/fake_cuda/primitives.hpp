// Takes the place of primitives.cuh, so that the real kernels run on the host. A launch runs its blocks one after
// another. Where a block's threads wait, they are coroutines.
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#include "base/half.h"

#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __uint_as_float float_of
#define __float_as_uint bits_of
#define __threadfence_system() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define float16_to_float widen_float16
#define float_to_float16 narrow_float16
#define __device__

typedef unsigned long long word;
enum State { RUNNING, AT_BARRIER, ENDED };
enum { STACK_BYTES = 32 << 10 };

static thread_local struct { unsigned x, y; } blockIdx, threadIdx, gridDim;
static thread_local struct Block {
    ucontext_t scheduler, threads[THREADS];
    State states[THREADS];
    char stacks[THREADS][STACK_BYTES];
    void (*kernel)(const void *);
    const void *parameter;
    bool trapped;
} *block;

static void pause_thread(State state) {
    block->states[threadIdx.x] = state;
    swapcontext(&block->threads[threadIdx.x], &block->scheduler);
}

static void __syncthreads() { pause_thread(AT_BARRIER); }
static void __trap() { block->trapped = true, pause_thread(ENDED); }
static void store_release(unsigned *to, unsigned value) { __atomic_store_n(to, value, __ATOMIC_RELEASE); }
static unsigned load_acquire(const unsigned *from) { return __atomic_load_n(from, __ATOMIC_ACQUIRE); }

static void store_words(void *to, word first, word second) {
    __atomic_store_n((word *)to, first, __ATOMIC_RELEASE);
    __atomic_store_n((word *)to + 1, second, __ATOMIC_RELEASE);
}

static void load_words(const void *from, word &first, word &second) {
    first = __atomic_load_n((const word *)from, __ATOMIC_ACQUIRE);
    second = __atomic_load_n((const word *)from + 1, __ATOMIC_ACQUIRE);
}

// Only a spinning thread looks at the clock, so this is where it lets the others run.
static word nanoseconds() {
    timespec now;
    pause_thread(RUNNING);
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void run_thread() { block->kernel(block->parameter), pause_thread(ENDED); }

static void run_coroutines() {
    for (int k = 0; k < THREADS; k++) {
        getcontext(&block->threads[k]);
        block->threads[k].uc_stack = {block->stacks[k], 0, STACK_BYTES};
        makecontext(&block->threads[k], run_thread, 0);
        block->states[k] = RUNNING;
    }
    for (int ended = 0; ended < THREADS && !block->trapped;) {
        int running = ended = 0;
        for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
            if (block->states[threadIdx.x] == RUNNING)
                swapcontext(&block->scheduler, &block->threads[threadIdx.x]);
            running += block->states[threadIdx.x] == RUNNING;
            ended += block->states[threadIdx.x] == ENDED;
        }
        for (State &state : block->states)
            state = !running && state == AT_BARRIER ? RUNNING : state;
        if (running)
            sched_yield();
    }
}

template <typename Parameter, void (*kernel)(Parameter), bool waits>
static bool run_grid(const void *parameter, unsigned x, unsigned y, unsigned threads) {
    block = block ? block : (Block *)calloc(1, sizeof *block);
    block->kernel = [](const void *bytes) { kernel(*(const Parameter *)bytes); };
    block->parameter = parameter;
    gridDim = {x, y};
    for (blockIdx.y = 0; blockIdx.y < y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < x && !block->trapped; blockIdx.x++) {
            if (waits)
                run_coroutines();
            for (threadIdx.x = 0; !waits && threadIdx.x < threads; threadIdx.x++)
                block->kernel(parameter);
        }
    }
    return threads == THREADS && !block->trapped;
}

struct Entry {
    bool (*run)(const void *, unsigned, unsigned, unsigned);
    size_t parameter_bytes;
};
