#include "engine/background.h"

#include <stdlib.h>

#include "core/wait.h"
#include "engine/connect.h"
#include "os/process.h"
#include "transport/library.h"

struct background {
    struct persistent persistent;
    uint64_t started, looked;
    bool warned;
    int ranks[]; /* in the node's set-up, from the first look on. The cells follow. */
};

static bool is_persistent(void) { return mpi.is.restarts_well && mpi.Allgather_init; }

bool background_is_possible(void) { return is_persistent() || mpi.is.creates_apart; }

bool background_start(struct context *context) {
    size_t size = (size_t)context->size;
    struct background *background = malloc(sizeof *background + size * sizeof(int) + (1 + size) * CELL_BYTES);
    if (!(context->background = background))
        return context_fail(context, FAULT_MEMORY, -1, 0);
    char *cell = (char *)(background->ranks + size), *cells = cell + CELL_BYTES;
    *background = (struct background){{0, cell, cells}, .started = now_ns()};
    background->looked = background->started;
    if (!connect_post(context))
        return false;
    return !is_persistent() ||
           library_succeeded(context, mpi.Allgather_init(cell, CELL_BYTES, mpi.is.byte, cells, CELL_BYTES, mpi.is.byte,
                                                         context->status.comm, mpi.is.null_info,
                                                         &background->persistent.request));
}

struct persistent *background_persistent(struct context *context) {
    return is_persistent() ? &context->background->persistent : NULL;
}

/* Not after a failure, when the library may still write to the cells. */
void background_finish(struct context *context) {
    if (is_persistent())
        mpi.Request_free(&context->background->persistent.request);
    free(context->background);
    context->background = NULL;
}

static bool all_are_there(struct context *context, struct background *background) {
    const struct node *node = context->node;
    if (background->looked == background->started &&
        !node_find_ranks(node, context->status.comm, context->size, background->ranks))
        return false;
    for (int k = 0; k < context->size; k++) {
        const struct process *process = node->peers[background->ranks[k]].process;
        if (process->left || (node->rules.watches_processes && process_is_gone(process->pid)))
            return false;
    }
    return true;
}

int background_advance(struct context *context) {
    struct background *background = context->background;
    int outcome = connect_advance(context);
    if (outcome != CONNECTION_PENDING)
        return outcome;
    const struct rules *rules = &context->node->rules;
    uint64_t now = now_ns();
    if (now - background->looked < LOOK_EVERY)
        return outcome;
    if (rules->timeout || !all_are_there(context, background))
        return CONNECTION_LACKS_NODE;
    background->looked = now;
    if (!background->warned && rules->warn_after && (double)(now - background->started) * 1e-9 >= rules->warn_after)
        context->overdue = background->warned = true;
    return outcome;
}
