#include "direct.h"

_Static_assert(sizeof(struct loans) <= INLINE_BYTES, "loans travel in the flag's cache line");

static struct loan lend(struct context *context, const void *start, size_t bytes) {
    return bytes ? remote_lend(context, start, bytes) : (struct loan){0, 0, BY_LOCAL};
}

bool direct_lend(struct context *context, const struct call *call, size_t input_bytes, size_t output_bytes) {
    struct loans loans = {lend(context, call->input, input_bytes), lend(context, call->output, output_bytes)};
    char *room = step_begin(context, sizeof loans, true);
    if (!room)
        return false;
    memcpy(room, &loans, sizeof loans);
    step_post(context);
    return true;
}

bool direct_await(struct context *context, bool *reachable) {
    if (!step_await_all(context))
        return false;
    *reachable = true;
    for (int k = 0; k < context->member_count; k++) {
        struct loans loans = direct_loans(context, k);
        *reachable &= loans.input.transport != BY_SEGMENT && loans.output.transport != BY_SEGMENT;
    }
    return true;
}
