#include "os/holes.h"

#include <stdlib.h>
#include <string.h>

static void drop(struct holes *holes, size_t index) {
    memmove(holes->list + index, holes->list + index + 1, (--holes->count - index) * sizeof *holes->list);
}

bool holes_take(struct holes *holes, size_t bytes, size_t *offset) {
    for (size_t k = 0; k < holes->count; k++) {
        struct hole *hole = &holes->list[k];
        if (hole->bytes < bytes)
            continue;
        *offset = hole->offset;
        hole->offset += bytes;
        if ((hole->bytes -= bytes) == 0)
            drop(holes, k);
        return true;
    }
    return false;
}

void holes_add(struct holes *holes, size_t offset, size_t bytes) {
    struct hole *list = holes->list;
    size_t at = 0;
    while (at < holes->count && list[at].offset < offset)
        at++;
    if (at < holes->count && offset + bytes == list[at].offset) {
        bytes += list[at].bytes;
        drop(holes, at);
    }
    if (at && list[at - 1].offset + list[at - 1].bytes == offset) {
        list[at - 1].bytes += bytes;
        return;
    }
    if (holes->count == holes->room) {
        if (!(list = realloc(list, (2 * holes->room + 16) * sizeof *list)))
            return; /* only offsets are lost */
        holes->list = list;
        holes->room = 2 * holes->room + 16;
    }
    memmove(list + at + 1, list + at, (holes->count++ - at) * sizeof *list);
    list[at] = (struct hole){offset, bytes};
}
