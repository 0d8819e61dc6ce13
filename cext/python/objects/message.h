/* An object on its way. The *head* describes it, and holds whatever is short. Each long run of bytes is a *part*, which
 * goes from the memory of the sender's object to that of the receiver's. The head ends in a table of the parts. */
#pragma once
#include "python/objects/workspace.h"
#include "python/state/state.h"

/* A run of bytes up to this long fits a slot along with its description. */
enum { SHORT_BYTES = 2 << 10 };

enum kind {
    KIND_NOTHING,
    KIND_BUILTIN, /* see codec.h */
    KIND_NUMPY,   /* the same, with something of NumPy's in it */
    KIND_PICKLE,  /* the stream is the last part if there are any, and else the head */
    KIND_NOTICE,  /* the head says which rank raised what */
    KIND_OFFER,   /* see reductions.c */
};

/* What owns a part on the receiver. A stream never becomes part of a result, so its sender can share it. */
enum holder { HOLDER_ARRAY, HOLDER_BYTEARRAY, HOLDER_BYTES, HOLDER_STREAM };

struct envelope {
    uint32_t head_bytes;
    uint32_t part_count : 24, kind : 8;
};

struct part_entry {
    uint64_t bytes : 46, holder : 2;
    uint64_t same_as : 16; /* 1 + the number of an earlier buffer of the pickle that this empty one stands for */
};

struct part {
    struct part_entry entry;
    char *start;
    PyObject *owner;
};

struct message {
    struct envelope envelope;
    char *head;         /* in the call's workspace */
    struct part *parts; /* NULL on a receiver until message_allocate */
};

static inline size_t message_table_bytes(const struct message *message) {
    return message->envelope.part_count * sizeof(struct part_entry);
}

static inline bool message_is_native(const struct message *message) {
    return message->envelope.kind == KIND_BUILTIN || message->envelope.kind == KIND_NUMPY;
}

/* The functions that return false or NULL have raised. */

/* `owner` keeps the bytes alive, and gets another reference. */
bool message_add_part(struct message *message, enum holder holder, const void *start, size_t bytes, PyObject *owner);

/* Ends a head whose `bytes` bytes lie at the workspace's `next`, with room for the table after them. */
void message_seal(struct message *message, struct workspace *workspace, enum kind kind, size_t bytes);

/* Gives a message of any kind a copy of these bytes as its head. */
bool message_set_head(struct message *message, struct workspace *workspace, enum kind kind, const void *start,
                      size_t bytes);

/* Makes the parts that the head lists, still empty. `original` is the message that this rank sends
 * to itself, or NULL. */
bool message_allocate(struct message *message, const struct message *original);

/* Fills a part of the message that this rank sends to itself. It doesn't need the GIL. */
void message_copy_part(const struct message *copy, const struct message *original, size_t index);

/* The message as another rank would receive it. */
bool message_copy(struct message *copy, const struct message *original);

size_t message_bytes(const struct message *message);

bool message_garbled(void);

void message_release_parts(struct message *message);

static inline void message_clear(struct message *message) {
    if (message->parts)
        message_release_parts(message);
    *message = (struct message){0};
}
