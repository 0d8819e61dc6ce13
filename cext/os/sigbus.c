#include "os/sigbus.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

struct guard {
    const struct guarded *guarded;
    const void *volatile address;
    sigjmp_buf escape;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned catchers;
static struct sigaction previous;

/* Not _Thread_local: in a loaded library its first use in a thread allocates, which a handler mustn't. And a compiler
 * may keep its address while a fiber moves to another thread. */
static pthread_key_t current;

static void create_key(void) { pthread_key_create(&current, NULL); }

static void on_sigbus(int number, siginfo_t *info, void *state) {
    struct guard *guard = pthread_getspecific(current);
    bool is_fault = info->si_code > 0;
    if (guard && is_fault && guard->guarded->expects(guard->guarded->witness, info->si_addr)) {
        guard->address = info->si_addr;
        siglongjmp(guard->escape, 1);
    }
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN || previous.sa_flags & SA_RESETHAND) {
        sigaction(number, &previous, NULL);
        if (!is_fault) /* a fault comes again by itself */
            raise(number);
    } else if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, state);
    } else {
        previous.sa_handler(number);
    }
}

/* With SA_NODEFER, leaving the handler needs no mask restored, and so a guard needs no system call. */
void sigbus_catch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct sigaction ours = {.sa_sigaction = on_sigbus, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK}, found;
    pthread_once(&once, create_key);
    pthread_mutex_lock(&lock);
    if (catchers++ == 0 && sigaction(SIGBUS, &ours, &found) == 0 && found.sa_sigaction != on_sigbus)
        previous = found;
    pthread_mutex_unlock(&lock);
}

void sigbus_release(void) {
    struct sigaction found;
    pthread_mutex_lock(&lock);
    if (--catchers == 0 && sigaction(SIGBUS, &previous, &found) == 0 && found.sa_sigaction != on_sigbus)
        sigaction(SIGBUS, &found, NULL); /* another thread has installed that meanwhile */
    pthread_mutex_unlock(&lock);
}

const void *sigbus_guard(const struct guarded *guarded) {
    struct guard guard;
    guard.guarded = guarded;
    guard.address = NULL;
    if (!sigsetjmp(guard.escape, 0)) {
        pthread_setspecific(current, &guard);
        guarded->work(guarded->argument);
    }
    pthread_setspecific(current, NULL);
    return guard.address;
}
