/* hpcctl report --folded and --functions. */
#pragma once

#include "client/cmd/args.h"

int report_stacks(const struct args *args, struct error *error);
