/* In place of the rest of this folder, where SQLite is missing. */
#include "client/usage/usage.h"

int usage_run(UNUSED const struct usage_request *request, struct error *error)
{
    return error_set(error, ERROR_UNAVAILABLE,
                     "this hpcctl was built without SQLite; install libsqlite3-dev (Debian) or "
                     "sqlite-devel (RHEL), and build it again");
}
