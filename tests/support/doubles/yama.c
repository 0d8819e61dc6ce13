/* Yama at scope 1, for LD_PRELOAD: a process reaches another's memory only if it descends from that one, or from the
 * process that the other has named by PR_SET_PTRACER. Those are kept as files in $YAMA_DOUBLE. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static FILE *record_of(long pid, const char *mode) {
    char path[512];
    snprintf(path, sizeof path, "%s/%ld", getenv("YAMA_DOUBLE"), pid);
    return fopen(path, mode);
}

static long read_number(FILE *file, const char *format) {
    long number = 0;
    if (file && fscanf(file, format, &number) != 1)
        number = 0;
    if (file)
        fclose(file);
    return number;
}

static int may_reach(long target) {
    long admitted = read_number(record_of(target, "r"), "%ld");
    for (long pid = getpid(); pid;) {
        char path[64];
        if (pid == target || pid == admitted || admitted == -1)
            return 1;
        snprintf(path, sizeof path, "/proc/%ld/stat", pid);
        pid = read_number(fopen(path, "r"), "%*d (%*[^)]) %*c %ld");
    }
    errno = EPERM;
    return 0;
}

int own_prctl(int option, long a, long b, long c, long d) __asm__("prctl");
int own_prctl(int option, long a, long b, long c, long d) {
    if (option != PR_SET_PTRACER)
        return (int)syscall(SYS_prctl, option, a, b, c, d);
    FILE *record = record_of(getpid(), "w");
    fprintf(record, "%ld", a);
    return fclose(record);
}

#define GUARDED(name)                                                                                                  \
    ssize_t name(pid_t pid, const struct iovec *here, unsigned long n, const struct iovec *there, unsigned long m,     \
                 unsigned long flags) {                                                                                \
        return may_reach(pid) ? syscall(SYS_##name, pid, here, n, there, m, flags) : -1;                               \
    }
GUARDED(process_vm_readv)
GUARDED(process_vm_writev)
