/* The memory of the pool. It is one sparse anonymous file, mapped in *chunks* as it is needed, and chunks are cut into
 * spans of whole pages. Memory comes and goes in huge pages. The caller holds the pool's lock. */
#pragma once
#include "os/mapping.h"

struct span {
    struct chunk *chunk;
    char *start;
    size_t bytes;
};

/* Set once, by the first chunk. */
extern struct file_identity chunk_file;

/* Takes addresses and no memory. A forked child shares the span, or else gets a copy. */
bool chunk_take(size_t bytes, bool child_shares, struct span *span);

/* How much memory it would take to populate the span. */
size_t chunk_absent_bytes(const struct span *span);

enum contents { ANY_CONTENTS, ZEROS, LAZY_ZEROS };

/* False if memory is exhausted. Otherwise no access raises SIGBUS. */
bool chunk_populate(const struct span *span, enum contents contents);

/* Whether so many more bytes of ANY_CONTENTS keep those that nobody has written to under `most`. */
bool chunk_untouched_below(size_t more, size_t most);

void chunk_release(const struct span *span);

/* The chunk that holds these bytes, or NULL; and their place in the file. */
struct chunk *chunk_find(const void *start, size_t bytes, size_t *offset);

/* Before a fork, and after it in the child. Forks in a row share one copy, which stays until it is dropped. */
void chunk_copy_for_child(void);
void chunk_adopt_copies(void);
void chunk_drop_copies(void);
