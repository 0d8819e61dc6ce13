/* Marks by which a job's processes on one host see each other before they share memory. A mark is a lock on a byte of
 * the file that stands for their pid namespace: it needs no file of its own, and it ends with its process. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum mark { MARK_PRESENT, MARK_LEFT, MARK_WAITS };

/* Where that mark of a rank of COMM_WORLD lies. `topic` tells several of a kind apart. */
uint64_t mark_place(enum mark mark, int world_rank, uint64_t topic);

/* A mark holds one byte. One that can't be made leaves the others to their timeout or warning. */
void mark_set(uint64_t place, uint8_t value);
void mark_clear(uint64_t place);

/* The value of another process's mark, or -1. */
int mark_read(uint64_t place);
