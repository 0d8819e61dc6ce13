#include "core/context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "node/window.h"
#include "os/xpmem.h"

enum { KEPT_SCRATCH = 32 << 20 };

struct context *context_create(int rank, int size) {
    struct context *context = calloc(1, sizeof *context);
    if (!context)
        return NULL;
    context->rank = rank;
    context->size = size;
    context->member_count = context->group_count = 1;
    context->member_of = malloc((size_t)size * sizeof(int));
    context->status.waited_ns = calloc((size_t)size + 1, sizeof(uint64_t));
    context->status.awaited = -1;
    if (!context->member_of || !context->status.waited_ns) {
        context_destroy(context);
        return NULL;
    }
    memset(context->member_of, -1, (size_t)size * sizeof(int));
    return context;
}

struct status *context_status(struct context *context) { return &context->status; }

size_t context_area_bytes(void) { return sizeof(struct area); }

static void fill_area(struct context *context, int fd, uint64_t step) {
    struct area *area = context->mine;
    area->pid = getpid();
    area->segment_fd = fd;
    area->xpmem_segid = xpmem_segid();
    area->address = (uintptr_t)area;
    enum { NONBLOCKING = 1 }; /* glibc has no getrandom before 2.25 */
    if (syscall(SYS_getrandom, &area->token, sizeof area->token, NONBLOCKING) < 0)
        area->token = area->address * 0x9e3779b97f4a7c15u + (uint64_t)area->pid;
    for (int k = 0; k < SLOTS; k++) {
        atomic_store(&area->slots[k].step, step);
        atomic_store(&area->on_device[k], step);
    }
    for (int k = 0; k < context->member_count; k++) {
        struct member *member = &context->members[k];
        member->sent = member->taken = (uint32_t)step;
        atomic_store(&area->mailboxes[k].sent, member->sent);
        atomic_store(&area->mailboxes[k].taken, member->taken);
    }
    atomic_store(&area->wavering, step);
    context->step = context->known = context->committed = step;
    context->outbox_step[0] = context->outbox_step[1] = step - 1;
}

/* Returns 0 or an errno. No member may start a call before all have attached. */
int context_attach(struct context *context, int fd, const int *ranks, int count, uint64_t first_step) {
    if (count > NODE_RANKS)
        return EINVAL;
    void *areas = mmap(NULL, (size_t)count * sizeof(struct area), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (areas == MAP_FAILED)
        return errno;
    context->areas = areas;
    context->member_count = count;
    context->tray_bytes = TRAYS_BYTES / most((size_t)count - 1, 1) / LINE * LINE;
    context->members = calloc((size_t)count, sizeof *context->members);
    context->sources = calloc((size_t)count, sizeof *context->sources);
    if (!context->members || !context->sources) {
        context_detach(context);
        return ENOMEM;
    }
    for (int k = 0; k < count; k++) {
        context->members[k].rank = ranks[k];
        context->members[k].xpmem_apid = -1;
        context->member_of[ranks[k]] = k;
    }
    context->me = context->member_of[context->rank];
    context->mine = &context->areas[context->me];
    fill_area(context, fd, first_step);
    return 0;
}

void context_detach(struct context *context) {
    for (int k = 0; context->members && k < context->member_count; k++)
        window_close_all(&context->members[k]);
    if (context->areas)
        munmap(context->areas, (size_t)context->member_count * sizeof(struct area));
    free(context->members);
    free(context->sources);
    if (context->member_of)
        memset(context->member_of, -1, (size_t)context->size * sizeof(int));
    context->areas = context->mine = NULL;
    context->members = NULL;
    context->sources = NULL;
    context->member_count = 1;
    context->me = 0;
}

void context_set_groups(struct context *context, const int *group_of) {
    context->group_count = 0;
    for (int k = 0; k < context->member_count; k++) {
        int leader = 0;
        while (group_of[leader] != group_of[k])
            leader++;
        context->members[k].leader = leader;
        context->group_count += leader == k;
    }
}

void context_watch_processes(struct context *context) { context->watches_processes = true; }

/* Lists the members that haven't arrived at the current call, and returns their number. */
int context_absent(struct context *context, int *ranks) {
    int count = 0;
    for (int k = 0; context->areas && k < context->member_count; k++)
        if (k != context->me && !area_posted(&context->areas[k], context->first_step))
            ranks[count++] = context->members[k].rank;
    return count;
}

void context_leave(struct context *context) {
    if (context->mine && context->mine->pid == getpid()) /* a forked child doesn't speak for its parent */
        atomic_store_explicit(&context->mine->left, context->generation + 1, memory_order_release);
}

static void free_scratch(struct scratch *scratch) {
    free(scratch->start);
    *scratch = (struct scratch){NULL, 0};
}

void context_close(struct context *context) {
    /* After a failure, messages from other nodes may still be on their way into the scratch memory. */
    bool in_use = context->status.failure.fault && context->member_count < context->size;
    for (int k = 0; k < SCRATCHES && !in_use; k++)
        free_scratch(&context->scratch[k]);
    context_leave(context);
    context_detach(context);
}

void context_destroy(struct context *context) {
    context_close(context);
    free(context->member_of);
    free(context->status.waited_ns);
    free(context);
}

bool context_fail_with(struct context *context, const struct failure *failure) {
    if (context->status.failure.fault)
        return false;
    context->status.failure = *failure;
    if (!failure->call)
        context->status.failure.call = context->status.calls;
    if (context->mine) {
        context->mine->failure = context->status.failure;
        atomic_store_explicit(&context->mine->failed, 1, memory_order_release);
        atomic_thread_fence(memory_order_seq_cst); /* before the caller changes a buffer that it has lent */
    }
    return false;
}

bool context_fail(struct context *context, int fault, int rank, int code) {
    struct failure failure = {
        .fault = fault, .code = code, .ranks = {context->rank, rank}, .calls = {context->status.call}};
    return context_fail_with(context, &failure);
}

/* Ranks that don't wait for each other in a call find its mismatch later, when the slots may still show it. */
static void find_first_mismatch(const struct context *context, const struct area *area, struct failure *failure) {
    for (uint64_t step = context->step - SLOTS + 1; step != context->step; step++) {
        const struct slot *ours = &context->mine->slots[step % SLOTS], *theirs = &area->slots[step % SLOTS];
        if (atomic_load(&ours->step) != step || atomic_load(&theirs->step) != step)
            continue;
        struct signature calls[2] = {ours->signature, theirs->signature};
        if (calls[0].history == calls[1].history && memcmp(&calls[0], &calls[1], sizeof *calls) != 0) {
            memcpy(failure->calls, calls, sizeof calls);
            failure->code = calls[0].history != context->status.call.history;
            return;
        }
    }
}

bool context_fail_mismatch(struct context *context, int rank, const struct signature *theirs) {
    struct failure failure = {
        .fault = FAULT_MISMATCH, .ranks = {context->rank, rank}, .calls = {context->status.call, *theirs}};
    if (theirs->history != context->status.call.history)
        find_first_mismatch(context, &context->areas[context->member_of[rank]], &failure);
    return context_fail_with(context, &failure);
}

bool context_fail_pair(struct context *context, int sender, size_t sent, int receiver, size_t expected) {
    struct failure failure = {
        .fault = FAULT_PAIR, .ranks = {sender, receiver}, .calls = {context->status.call, context->status.call}};
    failure.calls[0].bytes = sent;
    failure.calls[1].bytes = expected;
    return context_fail_with(context, &failure);
}

/* A member's account of a mismatch, or of a lost rank, holds for everybody. */
bool context_fail_after(struct context *context, int member) {
    struct failure failure = context->areas[member].failure;
    if (failure.fault >= FAULT_MISMATCH && failure.fault <= FAULT_GAVE_UP) {
        failure.call = failure.fault <= FAULT_PAIR ? failure.call : 0;
        return context_fail_with(context, &failure);
    }
    return context_fail(context, FAULT_GAVE_UP, context->members[member].rank, failure.fault);
}

void *context_scratch(struct context *context, int which, size_t bytes) {
    struct scratch *scratch = &context->scratch[which];
    if (scratch->start && scratch->bytes >= bytes)
        return scratch->start;
    free_scratch(scratch);
    bytes = round_up(bytes + 1, 4096);
    if ((scratch->start = aligned_alloc(4096, bytes)))
        scratch->bytes = bytes;
    else
        context_fail(context, FAULT_MEMORY, -1, ENOMEM);
    return scratch->start;
}

void context_trim(struct context *context) {
    for (int k = 0; k < SCRATCHES; k++)
        if (context->scratch[k].bytes > KEPT_SCRATCH)
            free_scratch(&context->scratch[k]);
}
