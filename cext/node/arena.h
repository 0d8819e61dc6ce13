/* This process's own segments, from which each communicator takes an area. Any thread may call these. */
#pragma once
#include "node/segment.h"

/* NULL if there is no memory. The contents are undefined. */
struct area *arena_take(struct place *place);

/* The stores of the area at that place, and the id of their segment. NULL if there is no memory. */
struct stores *arena_stores(const struct place *place, int *id);

/* Takes an area back once `peers` members have released it. */
void arena_give_back(struct area *area, const struct place *place, int peers);

/* NULL until an area has been taken. */
struct process *arena_process(void);

/* Attaches any process's segment, and says how many bytes it has for items. NULL on failure. */
struct segment *arena_attach(int id, size_t *bytes);
