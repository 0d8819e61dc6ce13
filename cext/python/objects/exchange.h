/* Messages between ranks. First comes an eager message of fixed size, with the envelope and, if it fits, the head. On
 * one node that is a single step. Then longer heads follow, and last the parts.
 *
 * The context is held only within these functions, and they run none of the program's code, so pickling may make
 * collectives of its own. They return false after a failure of the context, which they have raised. */
#pragma once
#include "python/objects/session.h"

struct ranks {
    int first, count;
};

/* Who sends to whom, as one rank sees it. */
struct traffic {
    int collective, root; /* one that moves data, or PAIRS */
    struct ranks to, from;
    const struct message *sent; /* one for each rank if the collective's input is BLOCKS, and else one for all */
    struct message *received;   /* one for each of `from`, clear */
    size_t eager_bytes;
};

/* A round in which each rank sends to one other at most. */
enum { PAIRS = COLLECTIVES };

static inline bool traffic_is_personal(const struct traffic *traffic) {
    return traffic->collective != PAIRS && collective_rows[traffic->collective].input == SHAPE_BLOCKS;
}

static inline const struct message *traffic_sent(const struct traffic *traffic, int rank) {
    return traffic->sent + (traffic_is_personal(traffic) ? rank : 0);
}

static inline bool ranks_hold(struct ranks ranks, int rank) {
    return (unsigned)(rank - ranks.first) < (unsigned)ranks.count;
}

/* An eager message in a slot starts beside the flag, so that a number crosses between the cores with it. */
enum { SLOT_ROOM = INLINE_BYTES + FAR_BYTES };

static inline bool eager_holds(size_t eager_bytes, const struct message *message) {
    return sizeof message->envelope + message->envelope.head_bytes <= eager_bytes;
}

/* The eager messages. All ranks take part, and on one node any rank may read any other's eager message of a round of
 * PAIRS. */
bool exchange_open(struct session *session, struct traffic *traffic);

/* The eager messages of a later round of PAIRS, in which only those take part who send or receive. */
bool exchange_continue(struct session *session, struct traffic *traffic);

/* What didn't fit the eager messages. */
bool exchange_finish(struct session *session, struct traffic *traffic);

/* An ordinary call, by the algorithm that the tables choose, as a part of this one. */
bool exchange_call(struct session *session, struct call call);

/* The three parts of exchange_call. The exit raises the context's failure unless `done`, and returns that. */
bool exchange_enter(struct session *session);
bool exchange_exit(struct session *session, bool done);
bool exchange_run(struct session *session, struct call call);
