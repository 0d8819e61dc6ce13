#include "transport/remote.h"

#include <errno.h>

#include "os/cma.h"
#include "base/copy.h"
#include "os/pool.h"
#include "node/window.h"

static bool allowed(const struct context *context, int transport) {
    return context->status.rules.mechanisms >> transport & 1;
}

struct loan remote_lend(struct context *context, const void *start, size_t bytes) {
    struct file_identity pool;
    size_t offset;
    if (allowed(context, BY_MAPPED) && pool_locate(start, bytes, &pool, &offset)) {
        struct process *process = context->members[context->me].peer->process;
        if (!process->pool_inode) {
            process->pool_fd = pool.fd;
            process->pool_inode = pool.inode;
        }
        return (struct loan){offset, bytes, BY_MAPPED};
    }
    bool by_cma = allowed(context, BY_CMA) && !context->avoids_cma;
    int transport = allowed(context, BY_XPMEM) ? BY_XPMEM : by_cma ? BY_CMA : BY_SEGMENT;
    return (struct loan){(uintptr_t)start, bytes, (unsigned)transport};
}

static bool succeeded(struct context *context, int member, int error) {
    return !error || context_fail(context, error == ESRCH || error == ENOENT ? FAULT_DIED : FAULT_SYSTEM,
                                  context->members[member].rank, error);
}

bool remote_borrow(struct context *context, int member, struct loan loan, size_t bytes, struct borrowed *borrowed) {
    int transport = loan.transport;
    *borrowed = (struct borrowed){NULL, loan.start, member};
    if (bytes == 0)
        return true;
    if (loan.bytes < bytes || transport >= TRANSPORTS || !allowed(context, transport))
        return context_fail(context, FAULT_CORRUPT, context->members[member].rank, 0);
    if (transport > context->transport)
        context->transport = transport;
    if (transport == BY_CMA)
        return true;
    borrowed->local = window_find(context->members[member].peer, transport, loan.start, bytes);
    return borrowed->local || succeeded(context, member, errno ? errno : EIO);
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

static bool by_kernel(struct context *context, const struct borrowed *far, size_t offset, const void *near,
                      size_t bytes, bool writing) {
    int pid = context->members[far->member].peer->process->pid;
    return succeeded(context, far->member, cma_copy_bytes(pid, near, far->remote + offset, bytes, writing));
}

bool remote_read(struct context *context, const struct borrowed *from, size_t offset, void *to, size_t bytes,
                 bool stream) {
    if (!from->local)
        return by_kernel(context, from, offset, to, bytes, false);
    copy_bytes(to, from->local + offset, bytes, stream);
    return true;
}

bool remote_write(struct context *context, const struct borrowed *to, size_t offset, const void *from, size_t bytes,
                  bool stream) {
    if (!to->local)
        return by_kernel(context, to, offset, from, bytes, true);
    copy_bytes(to->local + offset, from, bytes, stream);
    return true;
}

bool remote_read_region(struct context *context, const struct borrowed *from, size_t offset,
                        const struct layout *layout, const struct region *to, bool stream) {
    struct region source = {from->local ? from->local + offset : (char *)(uintptr_t)(from->remote + offset), to->bytes,
                            *layout};
    if (!from->local)
        return succeeded(context, from->member,
                         cma_copy(context->members[from->member].peer->process->pid, to, &source, false));
    region_copy(to, &source, stream);
    return true;
}
