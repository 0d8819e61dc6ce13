/* The free parts of a range of offsets, handed out lowest first. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct holes {
    struct hole {
        size_t offset, bytes;
    } *list; /* ascending */
    size_t count, room;
};

bool holes_take(struct holes *holes, size_t bytes, size_t *offset);
void holes_add(struct holes *holes, size_t offset, size_t bytes);
