/* swapcontext makes a system call, so only a stack's first entry uses it, and later switches are long jumps. The
 * sanitizers can't follow those, and get swapcontext throughout. Stacks are kept for reuse. */
#undef _FORTIFY_SOURCE /* it takes a jump to another stack for corruption */
#include "os/fiber.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/common_interface_defs.h>
#endif

/* Only the engine's own code runs on these stacks. */
enum { STACK_BYTES = 256 << 10, KEPT_FIBERS = 8 };

struct side {
    ucontext_t context;
    jmp_buf jump;
    bool has_jump;
    void *sanitizer;
    const void *bottom;
    size_t bytes;
};

/* It lies at the top of its own stack. */
struct fiber {
    struct side inside, outside;
    void (*function)(void *), (*errand)(void *);
    void *argument;
    bool returned;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fiber *kept[KEPT_FIBERS];
static int kept_count;

static void arrive(struct side *here, struct side *from) {
    (void)here, (void)from;
#if defined(__SANITIZE_ADDRESS__)
    __sanitizer_finish_switch_fiber(here->sanitizer, &from->bottom, &from->bytes);
#endif
}

static void switch_sides(struct side *from, struct side *to) {
#if defined(__SANITIZE_THREAD__)
    from->sanitizer = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(to->sanitizer, 0);
    swapcontext(&from->context, &to->context);
#elif defined(__SANITIZE_ADDRESS__)
    __sanitizer_start_switch_fiber(&from->sanitizer, to->bottom, to->bytes);
    swapcontext(&from->context, &to->context);
    arrive(from, to);
#else
    from->has_jump = true;
    if (_setjmp(from->jump))
        return;
    if (to->has_jump)
        _longjmp(to->jump, 1);
    setcontext(&to->context);
#endif
}

/* makecontext passes only ints. */
static void serve(unsigned high, unsigned low) {
    struct fiber *fiber = (struct fiber *)((uintptr_t)high << 32 | low);
    for (arrive(&fiber->inside, &fiber->outside);; fiber_yield(fiber)) {
        fiber->function(fiber->argument);
        fiber->returned = true;
    }
}

static void start_on(struct fiber *fiber, char *bottom) {
    struct side *inside = &fiber->inside;
    getcontext(&inside->context);
    inside->bottom = inside->context.uc_stack.ss_sp = bottom;
    inside->bytes = inside->context.uc_stack.ss_size = (size_t)((char *)fiber - bottom);
    makecontext(&inside->context, (void (*)(void))serve, 2, (unsigned)((uintptr_t)fiber >> 32),
                (unsigned)(uintptr_t)fiber);
#if defined(__SANITIZE_THREAD__)
    inside->sanitizer = __tsan_create_fiber(0);
#endif
}

static struct fiber *make(void) {
    size_t guard = (size_t)getpagesize();
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    mprotect(stack, guard, PROT_NONE);
    struct fiber *fiber = (struct fiber *)(stack + STACK_BYTES) - 1;
    start_on(fiber, stack + guard);
    return fiber;
}

struct fiber *fiber_create(void (*function)(void *), void *argument) {
    pthread_mutex_lock(&lock);
    struct fiber *fiber = kept_count ? kept[--kept_count] : NULL;
    pthread_mutex_unlock(&lock);
    if (!fiber && !(fiber = make()))
        return NULL;
    fiber->function = function;
    fiber->argument = argument;
    fiber->returned = false;
    return fiber;
}

static void give_back(struct fiber *fiber) {
    pthread_mutex_lock(&lock);
    bool keeps = kept_count < KEPT_FIBERS;
    if (keeps)
        kept[kept_count++] = fiber;
    pthread_mutex_unlock(&lock);
    if (keeps)
        return;
#if defined(__SANITIZE_THREAD__)
    __tsan_destroy_fiber(fiber->inside.sanitizer);
#endif
    munmap((char *)(fiber + 1) - STACK_BYTES, STACK_BYTES);
}

bool fiber_resume(struct fiber *fiber) {
    for (;; fiber->errand(fiber->argument)) {
        fiber->errand = NULL;
        switch_sides(&fiber->outside, &fiber->inside);
        if (!fiber->errand)
            break;
    }
    if (!fiber->returned)
        return false;
    give_back(fiber);
    return true;
}

void fiber_yield(struct fiber *fiber) { switch_sides(&fiber->inside, &fiber->outside); }

void fiber_call_outside(struct fiber *fiber, void (*function)(void *), void *argument) {
    if (!fiber) {
        function(argument);
        return;
    }
    fiber->errand = function;
    fiber->argument = argument;
    fiber_yield(fiber);
}
