#include "transport/remote.h"

#include <errno.h>

#include "base/copy.h"
#include "core/wait.h"
#include "node/arena.h"
#include "os/cma.h"
#include "os/pool.h"
#include "os/sigbus.h"

static bool allowed(const struct context *context, int transport) {
    return context->status.settings.mechanisms >> transport & 1;
}

/* The driver doesn't notice when the kernel or another process takes a file's pages from their owner, so an attachment
 * of a file goes stale. What was found for one buffer of a call holds for the others, which are in use too. */
static bool safe_for_xpmem(struct context *context, const void *start, size_t bytes) {
    if (context->anonymous_call != context->status.calls)
        context->anonymous = (struct range){0, 0};
    context->anonymous_call = context->status.calls;
    return maps_anonymous(start, bytes, &context->anonymous);
}

struct loan remote_lend(struct context *context, const void *start, size_t bytes) {
    struct loan loan = {(uintptr_t)start, bytes, BY_SEGMENT, 0};
    struct file_identity pool;
    size_t offset;
    if (loan.bytes != bytes)
        return loan;
    bool pooled = pool_locate(start, bytes, &pool, &offset);
    /* If the program has closed the pool's descriptor, only CMA can stand in for a window. */
    if (pooled && allowed(context, BY_MAPPED) && (allowed(context, BY_CMA) || file_is(&pool, pool.fd))) {
        window_publish_pool(arena_process(), &pool);
        loan.transport = BY_MAPPED;
        loan.huge_page = offset / HUGE_PAGE;
    } else if (allowed(context, BY_XPMEM) && (pooled || safe_for_xpmem(context, start, bytes))) {
        loan.transport = BY_XPMEM;
    } else if (allowed(context, BY_CMA) && !context->copying.avoids_cma && !context->cma_failed) {
        loan.transport = BY_CMA;
    }
    return loan;
}

static bool succeeded(struct context *context, int member, int error) {
    return !error || context_fail(context, error == ESRCH || error == ENOENT ? FAULT_DIED : FAULT_SYSTEM,
                                  context->members[member].rank, error);
}

/* Where the bytes appear here, while their window is in `*held`. NULL with errno on failure. */
static char *hold(struct context *context, int member, struct window **held, struct loan loan, size_t offset,
                  size_t bytes) {
    uint64_t start =
        loan.transport == BY_MAPPED ? loan.huge_page * (uint64_t)HUGE_PAGE + loan.start % HUGE_PAGE : loan.start;
    window_release(*held);
    context->holds_windows = true;
    if (loan.transport == BY_XPMEM && !context->catches_sigbus) {
        context->catches_sigbus = true;
        sigbus_catch();
    }
    *held = window_acquire(context->members[member].peer, loan.transport, start + offset, bytes);
    return *held ? window_at(*held, start + offset) : NULL;
}

bool remote_borrow(struct context *context, int member, struct loan loan, size_t bytes, struct borrowed *borrowed) {
    struct window **held = context->members[member].windows, *older = held[1];
    *borrowed = (struct borrowed){NULL, loan, member};
    if (bytes == 0)
        return true;
    if (loan.bytes < bytes || loan.start > UINT64_MAX - bytes || loan.transport >= TRANSPORTS ||
        !allowed(context, loan.transport))
        return context_fail(context, FAULT_CORRUPT, context->members[member].rank, 0);
    if (loan.transport != BY_CMA) {
        held[1] = held[0];
        held[0] = older;
        borrowed->local = hold(context, member, held, loan, 0, bytes);
        if (!borrowed->local && errno == ERANGE)
            return succeeded(context, member, ERANGE);
        if (!borrowed->local && allowed(context, BY_CMA))
            borrowed->loan.transport = BY_CMA;
    }
    if (borrowed->loan.transport > context->transport)
        context->transport = borrowed->loan.transport;
    return true;
}

void remote_release_windows(struct context *context) {
    for (int k = 0; k < context->member_count; k++) {
        for (int w = 0; w < HELD_WINDOWS; w++) {
            window_release(context->members[k].windows[w]);
            context->members[k].windows[w] = NULL;
        }
    }
    if (context->catches_sigbus)
        sigbus_release();
    context->holds_windows = context->catches_sigbus = false;
}

bool remote_loans_held(struct context *context) {
    atomic_thread_fence(memory_order_acquire);
    for (int k = 0; k < context->member_count; k++) {
        const struct area *area = context->areas[k];
        if (atomic_load_explicit(&area->failed, memory_order_acquire) && area->failure.call <= context->status.calls)
            return context_fail_after(context, k);
    }
    return true;
}

static int lender_of(const struct context *context, const void *address) {
    for (int k = 0; k < context->member_count; k++)
        for (int w = 0; w < HELD_WINDOWS; w++)
            if (window_holds(context->members[k].windows[w], address))
                return k;
    return -1;
}

static bool is_borrowed(const void *context, const void *address) { return lender_of(context, address) >= 0; }

bool remote_touch(struct context *context, void (*work)(void *), void *argument) {
    if (!context->catches_sigbus) {
        work(argument);
        return true;
    }
    const void *lost = sigbus_guard(&(struct guarded){work, argument, is_borrowed, context});
    return !lost || succeeded(context, lender_of(context, lost), ESRCH);
}

struct copy {
    const struct region *to, *from;
    bool stream;
};

static void make_copy(void *argument) {
    const struct copy *copy = argument;
    region_copy(copy->to, copy->from, copy->stream);
}

static bool by_loads_and_stores(struct context *context, const struct region *near, const struct region *far,
                                bool writing, bool stream) {
    return remote_touch(context, make_copy, &(struct copy){writing ? far : near, writing ? near : far, stream});
}

/* With neither room for a whole window nor CMA. */
static bool by_small_windows(struct context *context, const struct borrowed *borrowed, const struct region *near,
                             const struct region *far, bool writing) {
    struct window **held = &context->members[borrowed->member].windows[HELD_WINDOWS - 1];
    struct cursor here, there;
    cursor_start(&here, near);
    cursor_start(&there, far);
    for (size_t left = near->bytes, bytes; left; left -= bytes) {
        struct region own, theirs;
        struct cursor ahead = there;
        bytes = least(left, SMALL_WINDOW);
        cursor_take(&ahead, &bytes);
        char *start = cursor_take(&here, &bytes);
        size_t offset = (uintptr_t)cursor_take(&there, &bytes) - borrowed->loan.start;
        char *local = hold(context, borrowed->member, held, borrowed->loan, offset, bytes);
        if (!local)
            return succeeded(context, borrowed->member, errno ? errno : EIO);
        region_set(&own, start, bytes);
        region_set(&theirs, local, bytes);
        if (!by_loads_and_stores(context, &own, &theirs, writing, false))
            return false;
    }
    return true;
}

/* The kernel can't pin every kind of memory, and a process may lose its rights after the set-up. Then the lender, which
 * is waiting for this rank, copies each piece itself. */
static bool by_relay(struct context *context, int lender, const struct region *near, const struct region *far,
                     bool writing) {
    struct area *mine = context->mine;
    struct stores *stores = context_stores(context, context->me);
    struct cursor here, there;
    if (!stores)
        return false;
    cursor_start(&here, near);
    cursor_start(&there, far);
    for (size_t left = near->bytes, bytes; left; left -= bytes) {
        bytes = least(left, RELAY_BYTES);
        mine->relay.address = (uintptr_t)cursor_take(&there, &bytes);
        mine->relay.bytes = bytes;
        if ((mine->relay.writing = writing))
            cursor_pack(stores->relayed, &here, bytes);
        mine->relay.lender = 1 + lender;
        context->areas[lender]->asked = 1;
        for (struct waiter waiter = {0}; mine->relay.lender;)
            if (!wait_turn(context, &waiter, context->members[lender].rank))
                return false;
        if (!writing)
            cursor_unpack(&here, stores->relayed, bytes);
    }
    return true;
}

bool remote_copy(struct context *context, const struct borrowed *borrowed, size_t offset, const struct layout *layout,
                 const struct region *near, bool writing, bool stream) {
    char *start = borrowed->local ? borrowed->local : (char *)(uintptr_t)borrowed->loan.start;
    struct region far = region_of(start + offset, near->bytes);
    if (layout)
        far.layout = *layout;
    if (!near->bytes)
        return true;
    if (borrowed->local)
        return by_loads_and_stores(context, near, &far, writing, stream);
    if (borrowed->loan.transport != BY_CMA)
        return by_small_windows(context, borrowed, near, &far, writing);
    int pid = context->members[borrowed->member].peer->process->pid;
    int error = cma_copy(pid, near, &far, writing);
    return error && error != ESRCH ? by_relay(context, borrowed->member, near, &far, writing)
                                   : succeeded(context, borrowed->member, error);
}

static inline bool transfer_bytes(struct context *context, const struct borrowed *borrowed, size_t offset, char *near,
                                  size_t bytes, bool writing, bool stream) {
    if (borrowed->local && !context->catches_sigbus) {
        char *far = borrowed->local + offset;
        copy_bytes(writing ? far : near, writing ? near : far, bytes, stream);
        return true;
    }
    struct region region = region_of(near, bytes);
    return remote_copy(context, borrowed, offset, NULL, &region, writing, stream);
}

bool remote_read(struct context *context, const struct borrowed *from, size_t offset, void *to, size_t bytes,
                 bool stream) {
    return transfer_bytes(context, from, offset, to, bytes, false, stream);
}

bool remote_write(struct context *context, const struct borrowed *to, size_t offset, const void *from, size_t bytes,
                  bool stream) {
    return transfer_bytes(context, to, offset, (char *)from, bytes, true, stream);
}
