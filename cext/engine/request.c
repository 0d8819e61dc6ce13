#include "engine/request.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>

#include "base/hot.h"
#include "core/wait.h"
#include "engine/background.h"
#include "engine/dispatch.h"
#include "os/fiber.h"
#include "transport/library.h"

/* The pace of the progress thread, in ns. It often shares a core with the program, so it spins only briefly. */
enum { SPIN_FOR = 20000, BRISK_FOR = 10000000, BRISK_NAP = 30000, TICK = 500000, LINGER_FOR = 20000000 };

struct request_hooks request_hooks;

/* The lock guards these, and the links and `driven` of every queue. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue *_Atomic busy;
static struct request *_Atomic finished;
static _Atomic int retiring;   /* requests that may be known as complete, but aren't among the finished yet */
static _Atomic int slow_count; /* among the requests in flight */
static struct {
    pthread_cond_t work, vacancy;
    int count, waiting, hosting; /* threads; those that wait to become the one that polls; those in host steps */
    bool polling, asleep, hurried, resuming;
    _Atomic bool stopped;
    uint64_t posts, retired;
} threads;

/* The queues that this thread is driving, innermost first. Fibers never read it, as they move between threads. */
static _Thread_local const struct driving {
    const struct queue *queue;
    const struct driving *outer;
} *driving;

HOT bool queue_is_driven_here(const struct queue *queue) {
    const struct driving *level = driving;
    while (level && level->queue != queue)
        level = level->outer;
    return level;
}

bool requests_driven_here(void) { return driving; }

HOT bool requests_in_flight(void) { return atomic_load_explicit(&busy, memory_order_acquire); }

bool requests_are_short(void) { return !atomic_load_explicit(&slow_count, memory_order_relaxed); }

static void run_call(void *argument) {
    struct request *request = argument;
    struct context *context = request->context;
    if (request->kind == REQUEST_ADOPTED)
        request->failed = !library_await(context, 0);
    else if (request->kind == REQUEST_LIBRARY)
        request->failed = !dispatch_to_library(context, request->call, request->ordered);
    else
        request->failed = context->status.failure.fault || !dispatch(context, request->call, request->choice);
    request->transport = context->transport;
}

/* Returns whether it got further. */
static bool resume(struct request *request) {
    struct context *context = request->context;
    if (!request->fiber && !(request->fiber = fiber_create(run_call, request))) {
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

static bool advance_set_up(struct queue *queue, struct request *request) {
    int outcome = request->has_host_step ? CONNECTION_LACKS_NODE : background_advance(request->context);
    if (outcome == CONNECTION_MADE)
        background_finish(request->context);
    request->has_run = outcome != CONNECTION_PENDING;
    queue->revised = request->has_host_step = request->has_run && outcome != CONNECTION_MADE;
    return request->has_run;
}

static bool needs_host(const struct queue *queue) {
    const struct request *request = queue->first;
    return request->has_run ? request->has_host_step
                            : request->kind == REQUEST_TASK || (request->tentative && queue->revised);
}

static void run_host_step(struct queue *queue, struct request *request) {
    queue->context->nonblocking = true;
    request->failed |= !request_hooks.host_step(request);
    queue->context->nonblocking = request->has_host_step = false;
    request->has_run = true;
}

static void retire(struct queue *queue, struct request *request) {
    struct request *next = request->next;
    threads.retired++;
    if (request->slow)
        slow_count--;
    request->next = finished;
    atomic_store_explicit(&finished, request, memory_order_relaxed);
    if (!next) {
        if (queue->next)
            queue->next->previous = queue->previous;
        if (queue->previous)
            queue->previous->next = queue->next;
        else
            atomic_store_explicit(&busy, queue->next, memory_order_release);
    }
    atomic_store_explicit(&queue->first, next, memory_order_release);
    atomic_store_explicit(&request->done, true, memory_order_release);
}

/* With the lock, which it gives up meanwhile. Afterwards the queue may be gone, so `*next` is the one after it. */
static enum drive drive(struct queue *queue, bool may_block, struct queue **next) {
    struct request *request = queue->first;
    *next = queue->next;
    if (!request || queue->driven)
        return DRIVE_STUCK;
    if (needs_host(queue) && !may_block)
        return DRIVE_NEEDS_HOST;
    struct driving level = {queue, driving};
    bool moved = true;
    queue->driven = true;
    pthread_mutex_unlock(&lock);
    driving = &level;
    if (needs_host(queue))
        run_host_step(queue, request);
    else if (!request->has_run)
        moved = request->kind == REQUEST_SET_UP ? advance_set_up(queue, request) : resume(request);
    bool complete = request->has_run && !request->has_host_step;
    bool tells = complete && request->completing;
    if (tells) {
        retiring++;
        request->completing(request);
    }
    driving = level.outer;
    pthread_mutex_lock(&lock);
    queue->driven = false;
    *next = queue->next;
    if (complete)
        retire(queue, request);
    if (tells)
        retiring--;
    return moved ? DRIVE_MOVED : DRIVE_STUCK;
}

/* With the lock. Returns whether any queue moved. */
static bool drive_all(bool may_block) {
    bool moved = false;
    for (struct queue *queue = busy; queue;)
        moved |= drive(queue, may_block, &queue) == DRIVE_MOVED;
    return moved;
}

static struct queue *queue_for_host(void) {
    struct queue *queue = busy;
    while (queue && (queue->driven || !needs_host(queue)))
        queue = queue->next;
    return queue;
}

static void *serve(void *unused);

static void forget_threads(void) {
    pthread_mutex_init(&lock, NULL);
    busy = NULL;
    retiring = slow_count = 0;
    threads.stopped = true;
    threads.resuming = false;
}

/* With the lock. Without a thread, requests still complete when they are waited for. */
static void add_thread(void) {
    sigset_t all, before;
    pthread_t thread;
    if (!threads.count) {
        pthread_condattr_t monotonic;
        pthread_condattr_init(&monotonic);
        pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
        pthread_cond_init(&threads.work, &monotonic);
        pthread_cond_init(&threads.vacancy, NULL);
        pthread_atfork(NULL, NULL, forget_threads);
    }
    sigfillset(&all); /* signals are the program's, but for faults */
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, serve, NULL) == 0) {
        pthread_detach(thread);
        threads.count++;
    } else if (!threads.count) {
        threads.stopped = true;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool requests_have_threads(void) { return request_hooks.allows_threads() && !threads.stopped; }

/* With the lock. A thread that is awake looks soon enough by itself, unless the work is `urgent`. */
static void wake(bool urgent) {
    if (!busy || !requests_have_threads())
        return;
    if (!threads.count)
        add_thread();
    threads.hurried |= urgent;
    if (urgent || threads.asleep)
        pthread_cond_signal(&threads.work);
}

static void rest(uint64_t now, uint64_t idle) {
    uint64_t until = now + (idle < BRISK_FOR ? BRISK_NAP : TICK);
    pthread_cond_timedwait(&threads.work, &lock,
                           &(struct timespec){(time_t)(until / 1000000000), (long)(until % 1000000000)});
}

/* With the lock. Drives the queues until one needs a host step, which it returns. */
static struct queue *poll_queues(void) {
    uint64_t moved_at = 0, posted_at = now_ns(), posts = threads.posts, retired = threads.retired;
    for (;;) {
        struct queue *queue = requests_have_threads() ? queue_for_host() : NULL;
        if (queue)
            return queue;
        /* A program that keeps completing short calls needs no help, only its core. */
        bool attended = retired != threads.retired && requests_are_short();
        bool moved = threads.hurried;
        threads.hurried = false;
        if ((threads.resuming = !threads.stopped))
            moved |= drive_all(false);
        threads.resuming = false;
        uint64_t now = now_ns();
        moved_at = moved ? now : moved_at;
        posted_at = posts != threads.posts ? now : posted_at;
        posts = threads.posts;
        retired = threads.retired;
        if (threads.hurried || (busy && !attended && now - moved_at < SPIN_FOR))
            continue;
        if (threads.stopped || (!busy && now - posted_at > LINGER_FOR)) {
            threads.asleep = true;
            pthread_cond_wait(&threads.work, &lock);
            threads.asleep = false;
        } else {
            rest(now, busy && !attended ? now - moved_at : BRISK_FOR);
        }
    }
}

/* One thread at a time polls. A host step may block, so the thread that takes one leaves the polling to another. */
static void *serve(void *unused) {
    pthread_mutex_lock(&lock);
    for (struct queue *next;;) {
        for (threads.waiting++; threads.polling;)
            pthread_cond_wait(&threads.vacancy, &lock);
        threads.waiting--;
        threads.polling = true;
        struct queue *queue = poll_queues();
        threads.polling = false;
        if (threads.waiting)
            pthread_cond_signal(&threads.vacancy);
        else if (threads.count <= threads.hosting + 1)
            add_thread();
        threads.hosting++;
        while (drive(queue, true, &next) == DRIVE_MOVED && (queue = requests_have_threads() ? queue_for_host() : NULL))
            ;
        threads.hosting--;
        wake(true); /* for the calls that were queued behind it */
    }
    return unused;
}

enum drive queue_drive(struct queue *queue, bool may_block) {
    struct queue *next;
    pthread_mutex_lock(&lock);
    enum drive outcome = drive(queue, may_block, &next);
    if (outcome == DRIVE_NEEDS_HOST)
        wake(true);
    pthread_mutex_unlock(&lock);
    return outcome;
}

bool requests_drive(bool may_block) {
    if (!requests_in_flight())
        return false;
    pthread_mutex_lock(&lock);
    bool moved = drive_all(may_block);
    if (!may_block && queue_for_host())
        wake(true);
    pthread_mutex_unlock(&lock);
    return moved;
}

void request_post(struct queue *queue, struct request *request) {
    struct queue *next;
    request->next = NULL;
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
    threads.posts++;
    bool urgent = request->slow;
    if (urgent)
        slow_count++;
    for (struct request *first = NULL; queue->first && queue->first != first && !queue->first->slow;) {
        first = queue->first;
        drive(queue, false, &next);
    }
    if (queue->first)
        wake(urgent);
    pthread_mutex_unlock(&lock);
}

void request_start_in_library(struct request *request) { resume(request); }

struct request *requests_take_done(void) {
    struct request *oldest = NULL;
    while (retiring)
        sched_yield();
    if (!atomic_load_explicit(&finished, memory_order_relaxed))
        return NULL;
    pthread_mutex_lock(&lock);
    for (struct request *request; (request = finished); oldest = request) {
        atomic_store_explicit(&finished, request->next, memory_order_relaxed);
        request->next = oldest;
    }
    pthread_mutex_unlock(&lock);
    return oldest;
}

void requests_stop_threads(void) {
    pthread_mutex_lock(&lock);
    for (threads.stopped = true; threads.resuming; pthread_mutex_lock(&lock)) {
        pthread_mutex_unlock(&lock);
        nap(BRISK_NAP);
    }
    pthread_mutex_unlock(&lock);
}
