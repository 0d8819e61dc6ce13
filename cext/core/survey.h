/* What a rank can learn of the others while it waits in a communicator's first call, before they share memory. It
 * reads the marks of os/mark.h, so it sees only its own host. */
#pragma once
#include "core/context.h"

struct survey {
    unsigned posted; /* nonblocking calls on the communicator so far */

    /* For survey.c; zeros at first. */
    int *world_ranks;
    uint64_t topic;
    int doubts;
    bool hinted, agreed;
};

/* One look of the wait. False, after breaking the context, if the others will never come. */
bool survey_look(struct context *context, double seconds);

/* The ranks have found their counts equal. */
void survey_agree(struct survey *survey);

/* Lists the ranks that are known not to have come, and returns their number. */
int survey_absent(struct context *context, int *ranks);

/* When the wait is over. `ranks_have_met` says that all came. */
void survey_end(struct context *context, bool ranks_have_met);
