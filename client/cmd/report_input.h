/* Whether hpcctl report, with no job and no log named, is being given a log. */
#pragma once

#include <stdbool.h>

/* True for a file, and for a pipe that was made to feed this command. */
bool report_input_is_log(void);
