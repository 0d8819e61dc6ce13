#include "collectives/loans.h"

_Static_assert(sizeof(struct loans) <= INLINE_BYTES, "loans travel in the flag's cache line");

static struct loan lend(struct context *context, const void *start, size_t bytes) {
    return bytes ? remote_lend(context, start, bytes) : (struct loan){.transport = BY_LOCAL};
}

bool direct_lend(struct context *context, const struct call *call, size_t input_bytes, size_t output_bytes) {
    struct loans loans = {lend(context, call->input, input_bytes), lend(context, call->output, output_bytes)};
    return step_post_bytes(context, &loans, sizeof loans, true);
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

bool direct_lend_root(struct context *context, const struct call *call, const void *start, size_t bytes,
                      struct loan *loan) {
    bool root = context->me == call->root;
    if (root)
        *loan = remote_lend(context, start, bytes);
    if (!step_post_bytes(context, loan, sizeof *loan, root) || !(root || step_await(context, call->root)))
        return false;
    memcpy(loan, step_data(context, call->root), sizeof *loan);
    if (root)
        context->transport = loan->transport;
    return true;
}

bool direct_close_root(struct context *context, const struct call *call) {
    copy_fence();
    return step_signal(context) && (context->me != call->root || step_await_all(context));
}
