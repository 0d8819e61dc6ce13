#include "transport/step.h"

#include "base/hot.h"
#include "core/wait.h"

HOT bool step_wait(struct context *context, int member, uint64_t step) {
    struct waiter waiter = {0};
    while (!area_posted(context->areas[member], step))
        if (!wait_turn(context, &waiter, context->members[member].rank))
            return false;
    return true;
}

bool step_wait_for_all(struct context *context, uint64_t step) {
    uint64_t slowest = context->step - 1;
    for (int k = 1; k < context->member_count; k++) {
        int member = step_ahead(context, k);
        if (!step_wait(context, member, step))
            return false;
        /* Learning that all are further on saves the next few steps this loop. */
        if (!area_posted(context->areas[member], slowest))
            slowest = step;
    }
    context->known = slowest;
    return true;
}

bool step_commit(struct context *context) {
    uint64_t step = context->step;
    context->committed = step + 1;
    if (atomic_load_explicit(&context->mine->overdue, memory_order_relaxed) == step)
        atomic_store_explicit(&context->mine->overdue, step - 1, memory_order_relaxed);
    /* With the fence in say_overdue: a member either sees all posts before it gives up, or is seen to be overdue. */
    atomic_thread_fence(memory_order_seq_cst);
    for (int k = 0; k < context->member_count; k++) {
        struct waiter waiter = {.patient = true};
        while (atomic_load_explicit(&context->areas[k]->overdue, memory_order_relaxed) == step)
            if (!wait_turn(context, &waiter, context->members[k].rank))
                return false;
    }
    return true;
}

int step_all_on_device(struct context *context) {
    uint64_t step = context->first_step = context->step + 1;
    if (!context->areas)
        return 1;
    if (!reached(context->known, step - SLOTS + 1) && !step_wait_for_all(context, step - SLOTS + 1))
        return -1;
    atomic_store_explicit(&context->mine->on_device[step % SLOTS], step, memory_order_release);
    for (int k = 1; k < context->member_count; k++) {
        int member = step_ahead(context, k);
        const struct area *area = context->areas[member];
        for (struct waiter waiter = {0};;) {
            bool posted = area_posted(area, step); /* first: a device rank announces itself before it posts */
            if (atomic_load_explicit(&area->on_device[step % SLOTS], memory_order_acquire) == step)
                break;
            if (posted)
                return 0;
            if (!wait_turn(context, &waiter, context->members[member].rank))
                return -1;
        }
    }
    return 1;
}
