/* hpcctl events --explain */
#pragma once

#include "client/cmd/args.h"

/* The operands are event lists, as -e takes them. */
int explain_run(const struct args *args, struct error *error);
