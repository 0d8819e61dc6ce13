#include "engine/spare.h"

#include <string.h>

#include "node/window.h"

static _Atomic(struct context *) kept;

/* Between two contexts of one rank and size. */
static void move_segment(struct context *to, struct context *from) {
    to->areas = from->areas;
    to->mine = from->mine;
    to->me = from->me;
    to->member_count = from->member_count;
    to->members = from->members;
    to->sources = from->sources;
    to->step = from->step;
    to->known = from->known;
    to->group_count = from->group_count;
    to->watches_processes = from->watches_processes;
    to->generation = from->generation;
    to->tray_bytes = from->tray_bytes;
    to->swapped_zones = from->swapped_zones;
    to->committed = from->committed;
    to->outbox = from->outbox;
    to->rounds = from->rounds;
    to->status.mechanisms = from->status.mechanisms;
    memcpy(to->outbox_step, from->outbox_step, sizeof to->outbox_step);
    memcpy(to->member_of, from->member_of, (size_t)to->size * sizeof(int));
    from->areas = from->mine = NULL;
    from->members = NULL;
    from->sources = NULL;
}

void spare_keep(struct context *context) {
    bool fit = context->status.bequeaths && context->areas && !context->status.failure.fault;
    struct context *spare = fit ? context_create(context->rank, context->size) : NULL;
    if (!spare)
        return;
    context_leave(context);
    for (int k = 0; k < context->member_count; k++)
        window_close_all(&context->members[k]);
    move_segment(spare, context);
    spare->status.call = context->status.call;
    spare->generation++; /* if this rank gives up a set-up that others finish, destroying the spare tells them */
    if ((spare = atomic_exchange(&kept, spare)))
        context_destroy(spare);
}

/* NULL if there is none. The caller destroys it. */
struct context *spare_take(void) { return atomic_exchange(&kept, NULL); }

/* Equal on ranks that made the same calls on the same segment; 0 if it doesn't suit this rank. */
uint64_t spare_key(struct context *spare, int rank, int size) {
    const struct signature *last = &spare->status.call;
    if (spare->rank != rank || spare->size != size)
        return 0;
    if (spare->status.mechanisms >> BY_CMA & 1 && !remote_probe(spare, BY_CMA))
        return 0;
    uint64_t facts[3 + sizeof *last / 8] = {spare->areas[0].token, spare->generation, spare->step}, key = 0;
    memcpy(facts + 3, last, sizeof *last);
    for (size_t k = 0; k < sizeof facts / 8; k++)
        key = (key ^ key >> 32 ^ facts[k]) * 0x9e3779b97f4a7c15u;
    return key;
}

void spare_inherit(struct context *heir, struct context *spare) { move_segment(heir, spare); }
