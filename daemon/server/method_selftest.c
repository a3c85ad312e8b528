/* selftest.apply: the results that `hpcctl selftest` has just kept for the next start. */
#include "daemon/server/methods.h"

int method_selftest_apply(struct request *request, const json_t *params, struct error *error)
{
    struct listener *listener = request->connection->listener;
    int r = daemon_check_running(request->daemon, error)
                ?: listener->apply_selftest(listener, json_object_get(params, "results"), error);
    if (r == 0)
        request_reply(request, json_object());
    return r;
}
