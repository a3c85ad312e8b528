/* hpcctl stop */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"

static int run(const struct args *args, struct error *error)
{
    json_object_set_new(args->params, "watch", json_text(args->operands[0]));
    return session_show_summary(args, "watch.stop", error);
}

const struct verb verb_stop = {
    .name = "stop",
    .synopsis = "WATCH [OPTION]...",
    .purpose = "end a watch and show its summary",
    .takes = TAKES_OUTPUT,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
