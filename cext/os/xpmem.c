#include "os/xpmem.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { PERMIT_MODE = 1, READ_WRITE = 2 };

static struct xpmem_library xpmem;
static int64_t own_segid = -1;

/* Exports the address space to the same user. Returns 0 or an errno. */
int xpmem_start(const struct xpmem_library *library) {
    if (own_segid != -1)
        return 0;
    xpmem = *library;
    errno = 0;
    own_segid = xpmem.make(NULL, (size_t)-1, PERMIT_MODE, (void *)0600);
    return own_segid != -1 ? 0 : errno ? errno : ENODEV;
}

static char obstacle[128];

static void load(void) {
    static const char name[] = "libxpmem.so.0";
    struct xpmem_library found;
    void *library = dlopen(name, RTLD_NOW);
    const char *missing = NULL;
    int error;
#define FIND(field) missing = (found.field = dlsym(library, "xpmem_" #field)) ? missing : "xpmem_" #field;
    if (library) {
        FIND(detach) FIND(attach) FIND(release) FIND(get) FIND(remove) FIND(make)
    }
    if (!library)
        snprintf(obstacle, sizeof obstacle, "%s is not installed", name);
    else if (missing)
        snprintf(obstacle, sizeof obstacle, "%s has no %s", name, missing);
    else if ((error = xpmem_start(&found)))
        snprintf(obstacle, sizeof obstacle, "%s is installed, but /dev/xpmem doesn't work: %s", name, strerror(error));
}

const char *xpmem_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *obstacle ? obstacle : NULL;
}

int64_t xpmem_segid(void) { return own_segid; }

char *xpmem_map(int64_t segid, int64_t *apid, uint64_t start, size_t bytes) {
    if (own_segid == -1 || segid == -1) {
        errno = ENODEV;
        return NULL;
    }
    if (*apid == -1 && (*apid = xpmem.get(segid, READ_WRITE, PERMIT_MODE, NULL)) == -1)
        return NULL;
    void *local = xpmem.attach((struct xpmem_addr){*apid, (int64_t)start}, bytes, NULL);
    return local == (void *)-1 ? NULL : local;
}

void xpmem_unmap(char *local) { xpmem.detach(local); }

void xpmem_forget(int64_t *apid) {
    if (*apid != -1)
        xpmem.release(*apid);
    *apid = -1;
}
