/* Nonblocking calls. A request runs the very code of the blocking call, on a fiber that yields where that would wait.
 * A communicator's requests form a queue, and run one after another, so the steps' protocol doesn't know of them.
 *
 * Any thread may drive a queue: the poster, a waiter, or a progress thread. That sleeps when nothing is in flight, and
 * otherwise looks in now and then, so a short call that is soon waited for never meets it. */
#pragma once
#include "core/context.h"

enum request_kind {
    REQUEST_CALL,    /* by `choice` */
    REQUEST_LIBRARY, /* the library's own, on a context that has nothing else: see request_start_in_library */
    REQUEST_ADOPTED, /* the same, for the one that is in the context's `library_request` already */
    REQUEST_TASK,    /* only the host step */
    REQUEST_SET_UP,  /* after background_start; it gets a host step if background_advance needs one */
};

struct request {
    enum request_kind kind;
    struct context *context;
    const struct call *call;
    const struct choice *choice;
    bool ordered;       /* as in dispatch_to_library */
    bool tentative;     /* the choice holds unless the set-up takes a host step; then the whole call is one */
    bool slow;          /* its poster leaves it to others */
    bool has_host_step; /* it ends with request_hooks.host_step */
    void (*completing)(struct request *); /* if set, called by the driver just before `done` */

    _Atomic bool done;
    bool failed; /* why is in the context's status, unless it was the host step */
    int transport;

    /* For request.c. */
    struct request *next;
    struct fiber *fiber;
    bool has_run;
};

/* Starts as zeros, but for `context`. It may be freed whenever it is empty. */
struct queue {
    struct context *context;
    struct request *_Atomic first, *last;
    struct queue *next, *previous; /* among those that aren't empty */
    bool driven;
    bool revised; /* its last set-up has taken a host step */
};

extern struct request_hooks {
    /* Runs code of the host language, on a thread's own stack. It may block, and make blocking calls on the queue's
     * context. Returns whether it succeeded. */
    bool (*host_step)(struct request *);
    bool (*allows_threads)(void); /* called from any thread */
} request_hooks;

static inline bool queue_is_empty(const struct queue *queue) {
    return !atomic_load_explicit(&queue->first, memory_order_acquire);
}

/* Whether this thread is driving the queue, and so is inside its first request. */
bool queue_is_driven_here(const struct queue *queue);

/* The same for any queue. */
bool requests_driven_here(void);

/* Never waits. Unless the request is slow, this thread runs it as far as it can go now. */
void request_post(struct queue *queue, struct request *request);

/* Before posting a REQUEST_LIBRARY: hands it to the library now, in the program's order of collectives. */
void request_start_in_library(struct request *request);

enum drive { DRIVE_STUCK, DRIVE_MOVED, DRIVE_NEEDS_HOST };

/* One attempt at the first request of a queue. Only if this thread `may_block` does it run a host step. */
enum drive queue_drive(struct queue *queue, bool may_block);

/* The same for every queue. It leaves host steps to the progress threads, unless this one `may_block`. */
bool requests_drive(bool may_block);

bool requests_in_flight(void);
bool requests_are_short(void); /* whether none in flight is `slow` */

/* Takes the requests that have become done, linked by `next`. Only then may they be freed. */
struct request *requests_take_done(void);

/* If not, waiters have to run the host steps. */
bool requests_have_threads(void);

/* From here on only waiters drive requests. */
void requests_stop_threads(void);
