/* Memory for the length of a call. Long blocks come from one bounded pool, so an idle communicator holds none. */
#pragma once
#include <stddef.h>

enum { SHORT_SCRATCH = 16 << 10 };

struct scratch {
    char *start;
    size_t bytes;
};

/* At least `bytes`, aligned to a page. `start` is NULL if there is no memory. Any thread may call these. */
struct scratch scratch_take(size_t bytes);
void scratch_give_back(struct scratch *scratch);
