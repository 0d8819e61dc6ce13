#include "os/process.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/hot.h"

static pid_t known;

static void ask(void) { known = getpid(); }

__attribute__((constructor)) static void follow_forks(void) {
    ask();
    pthread_atfork(NULL, NULL, ask);
}

HOT pid_t process_id(void) { return known; }

/* A process that has ended keeps its pid until it is reaped, so its state has to be read. */
bool process_is_gone(int pid) {
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return getpgid(pid) < 0 && errno == ESRCH;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = 0;
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] && (name_end[2] == 'Z' || name_end[2] == 'X');
}
