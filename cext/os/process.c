#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/hot.h"

static pid_t known;

static void ask(void) { known = getpid(); }

__attribute__((constructor)) static void follow_forks(void) {
    ask();
    pthread_atfork(NULL, NULL, ask);
}

HOT pid_t process_id(void) { return known; }

/* Its state, or 0 if that can't be read. */
static char read_status(int pid, int *parent) {
    char text[128], state = 0;
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    if (fd >= 0)
        close(fd);
    text[length > 0 ? length : 0] = 0;
    const char *name_end = strrchr(text, ')');
    *parent = 0;
    if (name_end)
        sscanf(name_end, ") %c %d", &state, parent);
    return state;
}

/* A process that has ended keeps its pid until it is reaped, so its state has to be read. */
bool process_is_gone(int pid) {
    char state = read_status(pid, &(int){0});
    return state ? state == 'Z' || state == 'X' : getpgid(pid) < 0 && errno == ESRCH;
}

static bool descends(int pid, int ancestor) {
    while (pid > 1 && pid != ancestor)
        read_status(pid, &pid);
    return pid == ancestor;
}

/* Yama keeps one ancestor for each process, so this only ever goes further up. */
void process_admit(int pid) {
    static _Atomic int admitted;
    int ancestor = admitted ? admitted : getppid();
    while (ancestor > 1 && !descends(pid, ancestor))
        read_status(ancestor, &ancestor);
    if (ancestor > 1 && ancestor != admitted)
        prctl(PR_SET_PTRACER, admitted = ancestor, 0, 0, 0);
}
