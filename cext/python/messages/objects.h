/* The lower-case methods. Each may return DECLINED. */
#pragma once
#include "python/messages/call.h"

void find_object_functions(void);

PyObject *send_object(struct message_call *call);
PyObject *post_object(struct message_call *call);

/* It serves `sendrecv` too. */
PyObject *receive_object(struct message_call *call);

/* MPI.Message.recv */
PyObject *receive_matched(struct message_call *call);
