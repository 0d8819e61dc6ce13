#include "collectives/blocks.h"

/* In place is safe: a step overwrites only the bytes that it has just posted. */
bool blocks_exchange(struct context *context, const struct call *call, size_t pitch) {
    const char *from_me = call->input + (size_t)context->me * pitch;
    char *to_me = call->output + (size_t)context->me * call->bytes;
    bool stream = context->copying.streams_output;
    for (size_t done = 0, part; done < call->bytes; done += part) {
        part = blocks_part(context, call->bytes - done);
        if (!blocks_post(context, call->input + done, pitch, part))
            return false;
        if (from_me != to_me)
            copy_bytes(to_me + done, from_me + done, part, stream);
        for (int k = 1; k < context->member_count; k++) {
            int peer = step_ahead(context, k);
            if (!step_await(context, peer))
                return false;
            char *block = call->output + (size_t)peer * call->bytes + done;
            for (size_t at = 0, piece; at < part; at += piece) {
                piece = blocks_piece(context, part, at);
                copy_bytes(block + at, blocks_from(context, k, part, at), piece, stream);
            }
        }
        step_complete(context);
    }
    return true;
}

/* An alltoall whose blocks are folded where they lie. In place is safe as it is there. */
bool blocks_fold(struct context *context, const struct call *call, size_t pitch) {
    for (size_t done = 0, part; done < call->bytes; done += part) {
        part = blocks_part(context, call->bytes - done);
        if (!blocks_post(context, call->input + done, pitch, part) || !step_await_all(context))
            return false;
        for (size_t at = 0, piece; at < part; at += piece) {
            piece = blocks_piece(context, part, at);
            context->sources[context->me] = call->input + (size_t)context->me * pitch + done + at;
            for (int k = 1; k < context->member_count; k++)
                context->sources[step_ahead(context, k)] = blocks_from(context, k, part, at);
            fold_sources(context, call, context->member_count, call->output + done + at, piece);
        }
    }
    return true;
}
