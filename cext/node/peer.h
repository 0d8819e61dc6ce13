/* The node's other processes, whose segments stay attached for all communicators. Any thread may call these. */
#pragma once
#include "node/window.h"

/* The area at that place, and its process, which stays until it is released. NULL if that can't be attached. */
struct area *peer_acquire(const struct place *place, struct peer **peer);
void peer_release(struct peer *peer);

/* Those of its area with that index, in its segment `id`. NULL if that can't be attached. */
struct stores *peer_stores(struct peer *peer, int id, int index);

/* Which of these one-copy mechanisms reach it. Each is tried once, unless `anew`. */
unsigned peer_probe(struct peer *peer, unsigned mechanisms, bool anew);
