/* Reductions with a builtin op that needn't go up mpi4py's tree, because nobody could tell the difference. Whenever
 * NumPy might warn or anything raises, they decline on all ranks alike, and the tree shows it where mpi4py would. */
#pragma once
#include "python/objects/session.h"

/* `*result` is NULL until one is taken. */
enum shortcut { SHORTCUT_DECLINED, SHORTCUT_TAKEN, SHORTCUT_FAILED };

/* A rank that folds everything does work in proportion to the ranks, and the tree to their logarithm. */
enum { SHORTCUT_RANKS = 64, SHORTCUT_DECODED_BYTES = 8 << 10 };

/* An allreduce in which this rank holds every rank's message, and folds them itself. */
enum shortcut shortcut_short(struct session *session, const struct message *all, PyObject **result);

/* Whether this is a long array that a kernel can reduce as the op would. */
bool shortcut_suits(const struct session *session, const struct message *message);

/* Whether two messages with parts have the same type and shape. */
bool shortcut_alike(const struct message *one, const struct message *other);

/* The engine's own reduction, once all ranks know that their arrays suit it and are alike. */
enum shortcut shortcut_long(struct session *session, const struct message *own, PyObject **result);
