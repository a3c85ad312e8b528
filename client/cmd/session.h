/* hpcctl's way to a daemon: the one at the socket, or else a private one of its own. */
#pragma once

#include <limits.h>

#include "client/cmd/args.h"
#include "client/lib/control.h"

struct session {
    struct hpcd_client *client;
    const char *path;      /* of the socket */
    pid_t private_pid;     /* or 0 */
    char private_name[32]; /* of its abstract socket for programs with regions; or empty */
};

enum fallback {
    FALLBACK_NONE,
    /* If no socket was named and the default one is absent or refuses. */
    FALLBACK_PRIVATE,
};

/* Whether this machine has the daemon's program, and where it is or would be. The one that was
 * built or installed with this program comes first. */
bool find_daemon(char path[static PATH_MAX]);

/* Close it even on failure. */
int session_open(struct session *session, const struct args *args, enum fallback fallback,
                 struct error *error);
/* A private daemon whether or not there is another. With `bpf` it takes that engine if it can. */
int session_open_private(struct session *session, const struct args *args, bool bpf,
                         struct error *error);
/* A private daemon exits when its connection closes, and this waits for it. */
void session_close(struct session *session);
#define AUTO_SESSION CLEANUP(session_close)

/* Sets the environment so that a program's regions go to this daemon. */
void session_export(const struct session *session, const struct args *args);

/* Those that hpcctl was given and still has, ending with -1. They are kept in `list`. */
const int *inherited_descriptors(struct buffer *list);

/* One request, through libhpcd's public calls. `result` may be NULL. */
int session_request(struct session *session, const char *method, const json_t *params,
                    json_t **result, struct error *error);
/* One request on a connection of its own. */
int session_call(const struct args *args, enum fallback fallback, const char *method,
                 json_t **result, struct error *error);
/* One request whose result is a summary, which it shows. */
int session_show_summary(const struct args *args, const char *method, struct error *error);
