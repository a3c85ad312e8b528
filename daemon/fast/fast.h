/* The attachments that take over a watch's ticks: see tick_driver.h. */
#pragma once

#include "daemon/watch/attachment.h"

/* For short intervals, and for a row for each thread. */
extern const struct attachment_type attachment_fast, attachment_threads;
