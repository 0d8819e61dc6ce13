#include "os/mark.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static char goodbye[sizeof((struct sockaddr_un *)0)->sun_path];

int mark_make(const char *name) {
    struct sockaddr_un address = {AF_UNIX, ""};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
    int mark = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    socklen_t bytes = (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
    if (mark < 0 || (!bind(mark, (struct sockaddr *)&address, bytes) && !listen(mark, SOMAXCONN)))
        return mark;
    close(mark);
    return -1;
}

void mark_goodbye_as(const char *name) { snprintf(goodbye, sizeof goodbye, "%s", name); }

void mark_goodbye(void) {
    if (goodbye[0])
        mark_make(goodbye);
}
