#include "collectives/direct/direct.h"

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

static bool in_reach(const struct context *context, int member) {
    struct loans loans = direct_loans(context, member);
    return loans.input.transport != BY_SEGMENT && loans.output.transport != BY_SEGMENT;
}

bool direct_await(struct context *context, bool *reachable) {
    *reachable = in_reach(context, context->me);
    if (*reachable && !step_await_all(context))
        return false;
    for (int k = 1; *reachable && k < context->member_count; k++)
        *reachable = in_reach(context, step_ahead(context, k));
    return true;
}
