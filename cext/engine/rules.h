/* A rank's settings and tables, as one flat list in order of precedence. They come as the text that
 * acollpy/runtime/rules.py writes and explains. api.h declares the rest. */
#pragma once
#include "api.h"

struct rule {
    int collective, min_ranks, max_ranks, nodes; /* `nodes` is 1 for one, 2 for many, and 0 for either */
    size_t low, high;
    unsigned flags; /* a bit for each `enum rule_flag` */
    const char *source;
    struct choice choice; /* whole, unless the method is a schedule */
};

struct rules {
    _Atomic int holders;
    uint64_t hash;
    int complaint; /* the kind of error, if the text is that of one */
    struct settings settings;
    char *text, *words; /* as it came, and cut into strings */
    size_t count;
    struct rule list[];
};

/* The files on which a reading depends. */
enum { RULE_FILES = 3 };

/* If set, it returns the text for this process's present settings, and fills in paths, all to be freed. It may return
 * NULL. Otherwise the text is that of the variable _ACOLL_RULES, which `acoll run` hands to an executable. */
extern char *(*rules_reader)(bool with_tables, char **files);

/* These give a reference, or NULL if there is no memory. Only rank 0 of a communicator needs its tables. */
struct rules *rules_parse(const char *text);
struct rules *rules_own(bool with_tables);
struct rules *rules_last_received(void);

void rules_note_received(struct rules *rules);
void rules_release(struct rules *rules); /* or NULL */
