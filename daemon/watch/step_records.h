/* A watch's steps as attachments. Every job keeps their totals, and few watches send a record for
 * each at every tick, so those are two types: the first costs a tick nothing. */
#pragma once

#include "daemon/watch/attachment.h"

extern const struct attachment_type attachment_steps, attachment_step_records;
