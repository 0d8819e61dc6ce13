#include "os/process.h"

#include <pthread.h>
#include <unistd.h>

static pid_t known;

static void ask(void) { known = getpid(); }

__attribute__((constructor)) static void follow_forks(void) {
    ask();
    pthread_atfork(NULL, NULL, ask);
}

pid_t process_id(void) { return known; }
