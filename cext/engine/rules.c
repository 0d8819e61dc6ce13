#include "engine/rules.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/hot.h"
#include "base/reduce.h"
#include "os/clock.h"

char *(*rules_reader)(bool with_tables, char **files);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct rules *received;

/* The latest without tables, and with. */
static struct reading {
    struct rules *rules;
    char *files[RULE_FILES];
    uint64_t variables, versions[RULE_FILES], looked_at;
} readings[2];

static bool is_inexact(int element) { return element >= TYPE_FLOAT16 && element < TYPE_OTHER; }

bool rules_order_matters(int element, int op) {
    return is_inexact(element) && (op == OP_SUM || op == OP_PROD || op == OP_AVG);
}

/* Whether some MPI library is known to give another result than NumPy. */
bool rules_library_differs(int element, int op) {
    bool is_signed = element == TYPE_INT8 || element == TYPE_INT16 || element == TYPE_INT32 || element == TYPE_INT64;
    if (element_is_half(element))
        return true;
    if (op == OP_MIN || op == OP_MAX) /* libraries drop NaNs, and compare some unsigned types as signed */
        return !is_signed;
    if (op >= OP_LAND && op <= OP_LXOR) /* not all of them bring every result to 0 or 1 */
        return element != TYPE_BOOL;
    if (op == OP_PROD && element >= TYPE_COMPLEX64 && element < TYPE_OTHER) /* C's product recovers infinities */
        return true;
    return (op == OP_SUM || op == OP_PROD) && element >= TYPE_INT8 &&
           element <= TYPE_UINT16; /* vector code saturates */
}

static bool parse_rule(char *line, struct rule *rule) {
    int name = 0, name_end = 0;
    *rule = (struct rule){0};
    sscanf(line, "%d %zu %zu %d %d %d %u %d %u %n%*s%n", &rule->collective, &rule->low, &rule->high, &rule->min_ranks,
           &rule->max_ranks, &rule->nodes, &rule->flags, &rule->choice.method, &rule->choice.fingerprint, &name,
           &name_end);
    if (!name_end || !line[name_end] || (unsigned)rule->collective >= COLLECTIVES || !(rule->flags >> RULE_HOST & 1))
        return false;
    line[name_end] = 0;
    rule->source = line + name_end + 1;
    rule->choice.avoids_cma = rule->flags >> RULE_AVOIDS_CMA & 1;
    rule->choice.adapts = rule->flags >> RULE_ADAPTS & 1;
    return (rule->choice.counter = counter_for(rule->collective, line + name));
}

static void parse_lines(struct rules *rules) {
    struct settings *settings = &rules->settings;
    long timeout = 0, warn_after = 60000000; /* in µs, since a decimal point would depend on the locale */
    int check = 0, reproducible = 0;
    char *rest, *line = strtok_r(rules->words, "\n", &rest);
    settings->mechanisms = ~0u;
    if (line)
        sscanf(line, "%ld %ld %d %u %d %d", &timeout, &warn_after, &settings->ranks_per_node, &settings->mechanisms,
               &check, &reproducible);
    settings->timeout = (double)timeout / 1e6;
    settings->warn_after = (double)warn_after / 1e6;
    settings->check = check;
    settings->reproducible = reproducible;
    while (line && (line = strtok_r(NULL, "\n", &rest)))
        rules->count += parse_rule(line, &rules->list[rules->count]);
}

struct rules *rules_parse(const char *text) {
    size_t bytes = strlen(text) + 1, lines = 1;
    for (const char *at = text; (at = strchr(at, '\n')); at++)
        lines++;
    struct rules *rules = malloc(sizeof *rules + lines * sizeof *rules->list + 2 * bytes);
    if (!rules)
        return NULL;
    *rules = (struct rules){.holders = 1, .hash = hash_text(0, text) | 1};
    rules->text = strcpy((char *)(rules->list + lines), text);
    rules->words = strcpy(rules->text + bytes, text);
    if (*text == '!')
        rules->complaint = atoi(text + 1);
    else
        parse_lines(rules);
    return rules;
}

HOT void rules_release(struct rules *rules) {
    if (rules && --rules->holders == 0)
        free(rules);
}

static struct rules *hold(struct rules *rules) {
    if (rules)
        rules->holders++;
    return rules;
}

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

/* A hash of those that make up the settings or locate a table, in any order. */
static uint64_t hash_variables(void) {
    uint64_t sum = 0;
    for (char **entry = environ; entry && *entry; entry++)
        if ((**entry == 'A' && starts_with(*entry, "ACOLL_")) || (**entry == 'H' && starts_with(*entry, "HOME=")) ||
            (**entry == 'X' && starts_with(*entry, "XDG_CONFIG_HOME=")))
            sum += hash_text(0, *entry);
    return sum;
}

static uint64_t version_of(const char *path) {
    struct stat file;
    if (!path || !*path || stat(path, &file))
        return 0;
    return hash_add(hash_add(hash_add(file.st_ino, (uint64_t)file.st_size), (uint64_t)file.st_mtim.tv_sec),
                    (uint64_t)file.st_mtim.tv_nsec);
}

/* The first file is the program's. Another job writes the others, so a look from the last millisecond is as good as a
 * new one, and a system call is a large part of a set-up. */
static bool is_current(struct reading *reading, uint64_t variables) {
    uint64_t now = now_ns();
    int files = now - reading->looked_at > 1000000 ? RULE_FILES : 1;
    bool same = reading->rules && reading->variables == variables;
    for (int k = 0; same && k < files; k++)
        same = version_of(reading->files[k]) == reading->versions[k];
    reading->looked_at = same && files > 1 ? now : reading->looked_at;
    return same;
}

/* By acollpy/dropin/executable.py, in pieces. A table's fault counts only where tables do. */
static char *handed_over(bool with_tables) {
    char name[32] = "_ACOLL_RULES", *text = NULL;
    FILE *out = open_memstream(&text, &(size_t){0});
    const char *piece = getenv(name);
    bool counts = piece && !(*piece == '!' && !with_tables && atoi(piece + 1) == ERROR_TABLE);
    for (int k = 1; out && counts && piece && *piece; k++) {
        fputs(piece, out);
        snprintf(name, sizeof name, "_ACOLL_RULES%d", k);
        piece = getenv(name);
    }
    return out && !fclose(out) ? text : NULL;
}

/* Without the lock, since the reader may have to wait for another thread. If that can't be had, an old reading has to
 * do, or the other one. */
static struct rules *read_anew(bool with_tables, uint64_t variables) {
    struct reading new = {.variables = variables}, old = {0};
    char *text = rules_reader ? rules_reader(with_tables, new.files) : handed_over(with_tables);
    for (int k = 0; k < RULE_FILES; k++)
        new.versions[k] = version_of(new.files[k]);
    new.rules = text ? rules_parse(text) : NULL;
    pthread_mutex_lock(&lock);
    if (new.rules) {
        old = readings[with_tables];
        readings[with_tables] = new;
    }
    struct rules *rules = hold(readings[readings[with_tables].rules ? with_tables : !with_tables].rules);
    pthread_mutex_unlock(&lock);
    rules_release(old.rules);
    for (int k = 0; k < RULE_FILES; k++)
        free(old.files[k]);
    free(text);
    return rules ? rules : rules_parse("");
}

HOT struct rules *rules_own(bool with_tables) {
    uint64_t variables = hash_variables();
    pthread_mutex_lock(&lock);
    struct rules *rules = is_current(&readings[with_tables], variables) ? hold(readings[with_tables].rules) : NULL;
    pthread_mutex_unlock(&lock);
    return rules ? rules : read_anew(with_tables, variables);
}

HOT struct rules *rules_last_received(void) {
    pthread_mutex_lock(&lock);
    struct rules *rules = hold(received);
    pthread_mutex_unlock(&lock);
    return rules;
}

void rules_note_received(struct rules *rules) {
    pthread_mutex_lock(&lock);
    rules_release(received);
    received = hold(rules);
    pthread_mutex_unlock(&lock);
}
