/* Nonblocking calls. A request runs the very code of the blocking call, on a fiber that yields where that would wait.
 * A communicator's requests form a queue, and run one after another, so the steps' protocol doesn't know of them.
 *
 * Any thread may drive a queue: the poster, a waiter, or the progress thread. That sleeps when nothing is in flight,
 * and otherwise looks in now and then, so a short call that is soon waited for never meets it. */
#pragma once
#include "core/wait.h"

struct request {
    struct context *context;

    /* Without `run`, the request is a *turn*: when it comes, a thread of the caller's has the context to itself. */
    bool (*run)(struct request *);      /* on the fiber */
    void (*conclude)(struct request *); /* by the driver, while the request still has the context */
    void (*release)(struct request *);  /* once it has left the queue, which may then go */
    bool slow;                          /* its poster leaves it to others */
    bool failed;                        /* what `run` has returned; why is in the context's status */
    struct range touches[2];            /* the memory of its buffers; a turn with none may use any */

    /* For request.c; zeros at first. */
    struct request *next;
    struct fiber *fiber;
    bool has_run;
};

/* Starts as zeros. */
struct queue {
    struct request *_Atomic first, *last;
    struct queue *next, *previous; /* among those that aren't empty */
    bool driven;
    const void *_Atomic owner; /* the thread whose turn it is */
};

static inline bool queue_is_empty(const struct queue *queue) {
    return !atomic_load_explicit(&queue->first, memory_order_acquire);
}

/* Whether this thread is inside a turn of the queue. */
bool queue_is_mine(const struct queue *queue);

/* Whether a request in it may use the same memory as this one. */
bool queue_touches(struct queue *queue, const struct request *request);

/* Never waits. Unless the request is slow, this thread runs it as far as it can go now. */
void queue_post(struct queue *queue, struct request *request);

/* Before posting: runs it up to its first wait, out of turn. It must have a context of its own. */
void request_start(struct request *request);

/* Around a turn, on one thread. The first waits for it. */
void queue_begin_turn(struct queue *queue, struct request *request);
void queue_end_turn(struct queue *queue);

/* The program waits or tests. If it does so right after posting a slow call, the next one wakes no thread. */
void requests_note_wait(void);

bool requests_in_flight(void);

/* One attempt at the first request of every queue. Returns whether any got further. */
bool requests_drive(void);

enum waited { WAIT_INTERRUPTED = -1, WAIT_TOO_LONG, WAIT_OVER };

/* Drives all queues until `is_over`, which may look at the waiter to ask the library only now and then. */
enum waited requests_wait(bool (*is_over)(void *, const struct waiter *), void *argument, const struct status *status,
                          double seconds);

/* False if it was interrupted. */
bool queue_drain(struct queue *queue, const struct status *status);

/* Whether there is a progress thread from here on. Turning it off waits until it has stopped. */
void requests_use_thread(bool uses);
