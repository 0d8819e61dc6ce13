/* The upper-case methods, for plain arrays. */
#pragma once
#include "python/messages/call.h"

fast_path send_buffer, receive_buffer, exchange_buffers, post_buffer;
