#include "os/machine.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/clock.h"
#include "os/cma.h"
#include "os/process.h"

enum { TEXT = 4096 };

/* A small system file's text, which is empty if it can't be read. */
__attribute__((format(printf, 2, 3))) static char *read_file(char text[TEXT], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, TEXT, format, arguments);
    va_end(arguments);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, TEXT - 1);
    text[length > 0 ? length : 0] = 0;
    if (file >= 0)
        close(file);
    return text;
}

static uint64_t inode_of(const char *path) {
    struct stat file;
    return stat(path, &file) ? 0 : file.st_ino;
}

bool machine_shows_processes(void) {
    char link[32] = "";
    return readlink("/proc/self", link, sizeof link - 1) > 0 && atoi(link) == getpid();
}

static int fewer(int cores, long quota, long period) {
    return quota > 0 && period > 0 && quota / period < cores ? (int)(quota / period) : cores;
}

/* Version 1 of control groups, and then every level of version 2. */
static int within_quota(int cores) {
    char text[TEXT], groups[TEXT], *end;
    long quota = atol(read_file(text, "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"));
    cores = fewer(cores, quota, atol(read_file(text, "/sys/fs/cgroup/cpu/cpu.cfs_period_us")));
    const char *group = strstr(read_file(groups, "/proc/self/cgroup"), "0::/");
    for (int length = group ? (int)strcspn(group += 3, "\n") : -1; length >= 0; length--) {
        if (group[length] && !strchr("/\n", group[length]))
            continue;
        quota = strtol(read_file(text, "/sys/fs/cgroup%.*s/cpu.max", length, group), &end, 10);
        cores = fewer(cores, quota, atol(end));
    }
    return cores;
}

/* The first CPU of a list like "0-3,8-11", if that has all of `cpus`; else -1. */
static int holder_of(const cpu_set_t *cpus, char *list) {
    int held = 0, first = atoi(list);
    for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
        long low = strtol(at, &at, 10), high = *at == '-' ? strtol(at + 1, &at, 10) : low;
        for (long cpu = low; cpu <= high && cpu < CPU_SETSIZE; cpu++)
            held += CPU_ISSET(cpu, cpus) != 0;
    }
    return held && held == CPU_COUNT(cpus) ? first : -1;
}

static int cache_group(const cpu_set_t *cpus) {
    char text[TEXT];
    int cpu = 0;
    glob_t nodes;
    while (cpu < CPU_SETSIZE - 1 && !CPU_ISSET(cpu, cpus))
        cpu++;
    int group = holder_of(cpus, read_file(text, "/sys/devices/system/cpu/cpu%d/cache/index3/shared_cpu_list", cpu));
    snprintf(text, TEXT, "/sys/devices/system/cpu/cpu%d/node*/cpulist", cpu);
    if (group < 0 && !glob(text, 0, NULL, &nodes)) {
        group = holder_of(cpus, read_file(text, "%s", nodes.gl_pathv[0]));
        globfree(&nodes);
    }
    return group;
}

static int local_ranks(void) {
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE",
                                        "LOCAL_WORLD_SIZE"};
    for (size_t k = 0; k < sizeof names / sizeof *names; k++)
        if (getenv(names[k]))
            return atoi(getenv(names[k]));
    return 0;
}

static int is_other_runtime(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    return strstr(object->dlpi_name, "/libhsa-runtime") || strstr(object->dlpi_name, "/libze_loader");
}

void machine_read(struct machine *machine) {
    char text[TEXT], name[HOST_NAME_MAX + 1] = "";
    cpu_set_t own = {0}, launchers = {0};
    uint64_t hash = 0;
    gethostname(name, HOST_NAME_MAX);
    sched_getaffinity(0, sizeof own, &own);
    sched_getaffinity(getppid(), sizeof launchers, &launchers);
    CPU_OR(&launchers, &launchers, &own);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        hash = CPU_ISSET(cpu, &own) ? hash_add(hash, (uint64_t)cpu) : hash;
    uint64_t kernel = hash_text(0, *read_file(text, "/proc/sys/kernel/random/boot_id") ? text : name);
    *machine =
        (struct machine){.kernel = kernel,
                         .host = hash_add(hash_text(kernel, name), inode_of("/proc/self/ns/ipc")),
                         .pid_namespace = machine_shows_processes() ? inode_of("/proc/self/ns/pid") : 0,
                         .cpus = (uint32_t)(hash >> 32),
                         .cpu_count = CPU_COUNT(&own),
                         .cores = CPU_COUNT(&launchers),
                         .quota = within_quota(INT_MAX),
                         .other_gpus = !access("/dev/kfd", R_OK | W_OK) || dl_iterate_phdr(is_other_runtime, NULL),
                         .may_admit = *read_file(text, "/proc/sys/kernel/yama/ptrace_scope") == '1',
                         .local_ranks = local_ranks(),
                         .cache_group = cache_group(&own)};
}

uint64_t machine_random(void) {
    enum { NONBLOCKING = 1 }; /* glibc has no getrandom before 2.25 */
    uint64_t value = hash_add(now_ns(), (uint64_t)process_id());
    syscall(SYS_getrandom, &value, sizeof value, NONBLOCKING);
    return value | 1;
}

/* A GPU's memory may be mapped for the CPU too, but the kernel can't pin it. Where CMA is denied, nothing counts. */
bool machine_can_read(const void *address) {
    char byte;
    return !cma_copy_bytes(process_id(), &byte, (uintptr_t)address, 1, false);
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = object->dlpi_adds;
    return 1;
}

static int is_runtime(struct dl_phdr_info *object, size_t size, void *unused) {
    return strstr(object->dlpi_name, "/libcuda.so") || is_other_runtime(object, size, unused);
}

bool machine_has_gpu_runtime(void) {
    static _Atomic unsigned long long searched;
    static _Atomic bool found;
    unsigned long long loads = searched;
    if (!found)
        dl_iterate_phdr(count_loads, &loads);
    if (loads != searched && dl_iterate_phdr(is_runtime, NULL))
        found = true;
    else if (loads != searched)
        searched = loads;
    return found;
}
