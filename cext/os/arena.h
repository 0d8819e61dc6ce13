/* The memory of the pool. It is one sparse anonymous file, mapped in *arenas* as it is needed, and arenas are cut into
 * extents of whole pages. Memory comes and goes in huge pages. The caller holds the pool's lock. */
#pragma once
#include "os/mapping.h"

struct extent {
    struct arena *arena;
    char *start;
    size_t bytes;
};

/* Set once, by the first arena. */
extern struct file_identity arena_file;

/* Takes addresses and no memory. A forked child shares the extent, or else gets a copy. */
bool arena_take(size_t bytes, bool child_shares, struct extent *extent);

/* How much memory it would take to populate the extent. */
size_t arena_absent_bytes(const struct extent *extent);

enum contents { ANY_CONTENTS, ZEROS, LAZY_ZEROS };

/* False if memory is exhausted. Otherwise no access raises SIGBUS. */
bool arena_populate(const struct extent *extent, enum contents contents);

/* Whether so many more bytes of ANY_CONTENTS keep those that nobody has written to under `most`. */
bool arena_untouched_below(size_t more, size_t most);

void arena_release(const struct extent *extent);

/* The arena that holds these bytes, or NULL; and their place in the file. */
struct arena *arena_find(const void *start, size_t bytes, size_t *offset);

/* Before a fork, and after it in the child. Forks in a row share one copy, which stays until it is dropped. */
void arena_copy_for_child(void);
void arena_adopt_copies(void);
void arena_drop_copies(void);
