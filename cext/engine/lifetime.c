#include "engine/lifetime.h"

#include "base/error.h"
#include "base/reduce.h"
#include "engine/communicator.h"
#include "node/arena.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool ended, forked;
static double grace = 10;

static void drive_others(void) { requests_drive(); }

static void stop_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    forked = true;
    mpi.running = false;
}

__attribute__((constructor)) static void load(void) {
    reduce_start();
    wait_hooks.idle = drive_others;
}

/* MPI_Finalize starts by deleting the attributes of COMM_SELF, the newest first, before it waits for anybody. So the
 * sooner the engine starts, the more of the program's own callbacks can still make collectives. */
static int on_finalize(mpi_handle comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    engine_finish();
    return 0;
}

static bool start(void) {
    const char *obstacle = mpi_obstacle();
    int initialised, finalised, key;
    if (forked)
        return error_set(ERROR_OTHER, "a forked child can't take part in collectives");
    if (obstacle)
        return error_set(ERROR_OTHER, "acoll can't use this MPI library: %s", obstacle);
    if (ended || mpi.Finalized(&finalised) || finalised)
        return error_set(ERROR_OTHER, "MPI has been finalised");
    if (mpi.Initialized(&initialised) || !initialised)
        return error_set(ERROR_OTHER, "MPI has not been initialised");
    if (!mpi_succeeded(mpi.Comm_create_keyval(mpi_never_copy, on_finalize, &key, NULL)) ||
        !mpi_succeeded(mpi.Comm_set_attr(mpi.is.comm_self, key, NULL)) || !mpi_succeeded(mpi_start()))
        return false;
    pthread_atfork(NULL, NULL, stop_in_child);
    requests_use_thread(mpi.threads);
    return true;
}

/* False after an error. */
bool engine_start(void) {
    pthread_mutex_lock(&lock);
    bool runs = mpi.running || start();
    pthread_mutex_unlock(&lock);
    return runs;
}

static bool is_quiet(void *unused, const struct waiter *waiter) {
    return (void)unused, (void)waiter, !requests_in_flight();
}

void engine_finish_requests(double seconds) {
    uint64_t started = now_ns();
    grace = seconds < grace ? seconds : grace;
    requests_wait(is_quiet, NULL, &(struct status){.crowded = true}, grace);
    grace -= (double)(now_ns() - started) * 1e-9;
}

/* Tells the host's other ranks that this one makes no more calls. */
void engine_finish(void) {
    if (!mpi.running)
        return;
    engine_finish_requests(grace);
    requests_use_thread(false);
    communicator_leave_all();
    if (arena_process())
        arena_process()->left = true;
    ended = true;
    mpi_stop();
}
