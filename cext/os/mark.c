#include "os/mark.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/hash.h"

enum { VALUES = 256 };

static int file;
static uint64_t job;

/* A launcher that gives the job no name has one proxy on each host, which has made the ranks' sockets. */
static void open_file(void) {
    struct ucred proxy = {.pid = getppid()};
    const char *name = getenv("PMIX_NAMESPACE"), *socket = getenv("PMI_FD");
    if (socket)
        getsockopt(atoi(socket), SOL_SOCKET, SO_PEERCRED, &proxy, &(socklen_t){sizeof proxy});
    job = name ? hash_text(0, name) : hash_add(0, (uint64_t)proxy.pid);
    job = hash_text(hash_text(job, getenv("SLURM_JOB_ID")), getenv("SLURM_STEP_ID"));
    file = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
}

uint64_t mark_place(enum mark mark, int world_rank, uint64_t topic) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_file);
    return hash_add(hash_add(hash_add(job, mark), (uint64_t)world_rank), topic) / 4 / (2 * VALUES) * (2 * VALUES);
}

void mark_set(uint64_t place, uint8_t value) {
    fcntl(file, F_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = (off_t)(place + value), .l_len = 1});
}

void mark_clear(uint64_t place) {
    fcntl(file, F_SETLK, &(struct flock){.l_type = F_UNLCK, .l_start = (off_t)place, .l_len = VALUES});
}

/* Any user can take such a lock, so it counts only if this one could signal its holder. */
int mark_read(uint64_t place) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)place, .l_len = VALUES};
    bool held = !fcntl(file, F_GETLK, &lock) && lock.l_type != F_UNLCK && lock.l_pid > 0 && !kill(lock.l_pid, 0);
    return held ? (uint8_t)(lock.l_start - (off_t)place) : -1;
}
