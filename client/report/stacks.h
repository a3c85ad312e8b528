/* hpcctl report --folded and --functions. */
#pragma once

#include "client/args.h"

int report_stacks(const struct args *args, struct error *error);
