/* The upper-case methods, for plain arrays. Each may return DECLINED. */
#pragma once
#include "python/messages/call.h"

PyObject *send_buffer(struct message_call *call);
PyObject *receive_buffer(struct message_call *call);
PyObject *exchange_buffers(struct message_call *call);
PyObject *post_buffer(struct message_call *call);
