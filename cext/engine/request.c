#include "engine/request.h"

#include <errno.h>
#include <math.h>
#include <signal.h>

#include "base/hot.h"
#include "core/words.h"
#include "os/fiber.h"

/* The pace of the progress thread, in ns. It often shares a core with the program, so it spins only briefly. */
enum { SPIN_FOR = 20000, BRISK_FOR = 10000000, BRISK_NAP = 30000, TICK = 500000, LINGER_FOR = 20000000 };

/* The lock guards these, and the links and `driven` of every queue. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue *_Atomic busy;
static int slow_count; /* among the requests in flight */
static struct {
    pthread_cond_t work;
    bool allowed, started, asleep, hurried, driving;
    uint64_t posts, retired;
} thread;

/* When the latest slow call was posted, until the next wait, and whether the one before was awaited at once. */
static _Atomic uint64_t slow_posted_at;
static _Atomic bool waits_at_once;

static _Thread_local char this_thread;

HOT bool queue_is_mine(const struct queue *queue) { return queue->owner == &this_thread; }

HOT bool requests_in_flight(void) { return atomic_load_explicit(&busy, memory_order_acquire); }

bool queue_touches(struct queue *queue, const struct request *request) {
    bool touches = false;
    pthread_mutex_lock(&lock);
    for (const struct request *other = queue->first; other && !touches; other = other->next) {
        touches = !other->run && !other->touches[0].end && !other->touches[1].end;
        for (int k = 0; k < 4; k++) {
            struct range ours = request->touches[k / 2], theirs = other->touches[k % 2];
            touches |= ours.start < theirs.end && theirs.start < ours.end;
        }
    }
    pthread_mutex_unlock(&lock);
    return touches;
}

static void run_on_fiber(void *argument) {
    struct request *request = argument;
    request->failed = !request->run(request);
}

/* Returns whether it got further. */
static bool resume(struct request *request) {
    struct context *context = request->context;
    if (!request->fiber && !(request->fiber = fiber_create(run_on_fiber, request))) {
        request->failed = !context_fail(context, FAULT_MEMORY, -1, ENOMEM);
        return request->has_run = true;
    }
    context->fiber = request->fiber;
    context->nonblocking = true;
    request->has_run = fiber_resume(request->fiber);
    context->fiber = NULL;
    context->nonblocking = false;
    return request->has_run || context->moved;
}

void request_start(struct request *request) { resume(request); }

/* With the lock, which it gives up meanwhile. Afterwards the queue may be gone. */
static void retire(struct queue *queue) {
    struct request *request = queue->first, *next = request->next;
    thread.retired++;
    slow_count -= request->slow;
    if (!next) {
        if (queue->next)
            queue->next->previous = queue->previous;
        if (queue->previous)
            queue->previous->next = queue->next;
        else
            atomic_store_explicit(&busy, queue->next, memory_order_release);
    }
    queue->driven = false;
    atomic_store_explicit(&queue->first, next, memory_order_release);
    pthread_mutex_unlock(&lock);
    request->release(request);
    pthread_mutex_lock(&lock);
}

enum drive { STUCK, MOVED, RETIRED };

/* The same. */
static enum drive drive(struct queue *queue) {
    struct request *request = queue->first;
    if (!request || queue->driven || !request->run)
        return STUCK;
    queue->driven = true;
    pthread_mutex_unlock(&lock);
    bool moved = !request->has_run && resume(request);
    if (request->has_run)
        request->conclude(request);
    pthread_mutex_lock(&lock);
    if (request->has_run)
        return retire(queue), RETIRED;
    queue->driven = false;
    return moved ? MOVED : STUCK;
}

static bool drive_all(void) {
    bool moved = false;
    for (struct queue *queue = busy; queue;) {
        enum drive outcome = drive(queue);
        moved |= outcome != STUCK;
        queue = outcome == RETIRED ? busy : queue->next;
    }
    return moved;
}

HOT bool requests_drive(void) {
    if (!requests_in_flight())
        return false;
    pthread_mutex_lock(&lock);
    bool moved = drive_all();
    pthread_mutex_unlock(&lock);
    return moved;
}

static void rest(uint64_t now, uint64_t idle) {
    uint64_t until = now + (idle < BRISK_FOR ? BRISK_NAP : TICK);
    pthread_cond_timedwait(&thread.work, &lock,
                           &(struct timespec){(time_t)(until / 1000000000), (long)(until % 1000000000)});
}

static void *serve(void *unused) {
    pthread_mutex_lock(&lock);
    for (uint64_t moved_at = 0, posted_at = now_ns(), posts = thread.posts, retired = thread.retired;;) {
        /* A program that keeps completing short calls needs no help, only its core. */
        bool attended = retired != thread.retired && !slow_count, moved = thread.hurried;
        thread.hurried = false;
        if ((thread.driving = thread.allowed))
            moved |= drive_all();
        thread.driving = false;
        uint64_t now = now_ns();
        moved_at = moved ? now : moved_at;
        posted_at = posts != thread.posts ? now : posted_at;
        posts = thread.posts;
        retired = thread.retired;
        if (thread.hurried || (busy && !attended && now - moved_at < SPIN_FOR)) {
            pthread_mutex_unlock(&lock);
            relax();
            pthread_mutex_lock(&lock);
        } else if ((thread.asleep = !thread.allowed || (!busy && now - posted_at > LINGER_FOR))) {
            pthread_cond_wait(&thread.work, &lock);
            thread.asleep = false;
        } else {
            rest(now, busy && !attended ? now - moved_at : BRISK_FOR);
        }
    }
    return unused;
}

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    busy = NULL;
    thread.allowed = thread.driving = false;
}

/* With the lock. Without a thread, requests still complete when they are waited for. */
static void start_thread(void) {
    pthread_condattr_t monotonic;
    pthread_t made;
    sigset_t all, before;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&thread.work, &monotonic);
    pthread_atfork(NULL, NULL, forget_in_child);
    sigfillset(&all); /* signals are the program's, but for faults */
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if ((thread.allowed = thread.started = pthread_create(&made, NULL, serve, NULL) == 0))
        pthread_detach(made);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* With the lock. A thread that is awake looks soon enough by itself, unless the work is `urgent`. */
static void wake(bool urgent) {
    if (!busy || !thread.allowed)
        return;
    if (!thread.started)
        start_thread();
    thread.hurried |= urgent;
    if (urgent || thread.asleep)
        pthread_cond_signal(&thread.work);
}

void requests_use_thread(bool uses) {
    pthread_mutex_lock(&lock);
    for (thread.allowed = uses; thread.driving; pthread_mutex_lock(&lock)) {
        pthread_mutex_unlock(&lock);
        nap(BRISK_NAP);
    }
    pthread_mutex_unlock(&lock);
}

HOT void requests_note_wait(void) {
    if (slow_posted_at)
        waits_at_once = now_ns() - atomic_exchange(&slow_posted_at, 0) < SPIN_FOR;
}

HOT void queue_post(struct queue *queue, struct request *request) {
    bool is_long = request->slow && request->run;
    bool urgent = request->slow &= !(is_long && waits_at_once && !slow_posted_at);
    pthread_mutex_lock(&lock);
    if (!queue->first) {
        queue->previous = NULL;
        if ((queue->next = busy))
            queue->next->previous = queue;
        atomic_store_explicit(&queue->first, request, memory_order_relaxed);
        atomic_store_explicit(&busy, queue, memory_order_relaxed);
    } else {
        queue->last->next = request;
    }
    queue->last = request;
    thread.posts++;
    slow_count += urgent;
    while (!is_long && queue->first && !queue->first->slow && drive(queue) == RETIRED)
        ;
    wake(urgent);
    pthread_mutex_unlock(&lock);
    if (is_long)
        slow_posted_at = now_ns();
}

static bool attend(void) {
    struct error warning = {0};
    pthread_mutex_lock(&lock);
    for (struct queue *queue = busy; queue && !*warning.text; queue = queue->next)
        if (!queue->driven && atomic_exchange(&queue->first->context->is_late, false))
            words_for_delay(queue->first->context, &warning);
    pthread_mutex_unlock(&lock);
    return wait_hooks.attend(*warning.text ? warning.text : NULL);
}

HOT enum waited requests_wait(bool (*is_over)(void *, const struct waiter *), void *argument,
                              const struct status *status, double seconds) {
    uint64_t started = seconds < INFINITY ? now_ns() : 0;
    for (struct waiter waiter = {0}; !is_over(argument, &waiter);) {
        if (requests_drive())
            waiter = (struct waiter){0};
        else if (started && (double)(now_ns() - started) * 1e-9 >= seconds)
            return mpi_progress(), WAIT_TOO_LONG;
        else if (wait_pause(&waiter, status) && !attend())
            return error_set(ERROR_HOST, "the wait was interrupted"), WAIT_INTERRUPTED;
    }
    return WAIT_OVER;
}

static bool is_empty(void *queue, const struct waiter *waiter) { return (void)waiter, queue_is_empty(queue); }

bool queue_drain(struct queue *queue, const struct status *status) {
    return queue_is_mine(queue) || requests_wait(is_empty, queue, status, INFINITY) == WAIT_OVER;
}

struct turn {
    const struct queue *queue;
    const struct request *request;
};

static bool has_come(void *argument, const struct waiter *waiter) {
    const struct turn *turn = argument;
    return (void)waiter, turn->queue->first == turn->request;
}

void queue_begin_turn(struct queue *queue, struct request *request) {
    while (requests_wait(has_come, &(struct turn){queue, request}, &request->context->status, INFINITY) != WAIT_OVER)
        ;
    queue->owner = &this_thread;
    request->context->nonblocking = true;
}

void queue_end_turn(struct queue *queue) {
    queue->first->context->nonblocking = false;
    queue->owner = NULL;
    pthread_mutex_lock(&lock);
    retire(queue);
    wake(true); /* for the calls that were queued behind it */
    pthread_mutex_unlock(&lock);
}
