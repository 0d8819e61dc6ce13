/* What the operating system and the launcher say about where this process runs. */
#pragma once
#include "api.h"

struct machine {
    uint64_t kernel;        /* equal for processes that compete for the same cores, in whichever container */
    uint64_t host;          /* equal for those that can share memory, and that the network takes for one host */
    uint64_t pid_namespace; /* equal for those to which a pid means the same; 0 if /proc shows other pids */
    uint32_t cpus;          /* a hash of those that the process may use */
    int cpu_count;
    int cores;       /* that the launcher had to give out */
    int quota;       /* how many CPUs' worth of time the control groups allow */
    bool other_gpus; /* there are signs of a GPU that isn't CUDA's */
    bool may_admit;  /* process_admit has an effect */
    int local_ranks; /* of the job; 0 if the launcher doesn't say */
    int cache_group; /* the first CPU of the L3 cache or NUMA node that holds all of `cpus`, or -1 */
};

/* It takes some system calls. */
void machine_read(struct machine *machine);

uint64_t machine_random(void);

/* Whether the kernel takes these bytes for ordinary memory, which a GPU's isn't. */
bool machine_can_read(const void *address);

/* Whether a GPU's runtime is loaded, so that there may be such memory. */
bool machine_has_gpu_runtime(void);
