#include "client/cmd/session.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "client/lib/failure.h"
#include "client/render/output.h"
#include "proto/regions.h"
#include "record/limits.h"
#include "util/file.h"
#include "util/random.h"

#define PRIVATE_FD 3

/* All of its own close at an exec. */
const int *inherited_descriptors(struct buffer *list)
{
    static const int end = -1;
    AUTO_DIR DIR *open_fds = directory_open(AT_FDCWD, "/proc/self/fd");
    for (const struct dirent *entry; open_fds && (entry = readdir(open_fds));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (*entry->d_name != '.' && fcntl(fd, F_GETFD) == 0)
            buffer_add(list, &fd, sizeof(fd));
    }
    buffer_add(list, &end, sizeof(end));
    return (const int *)list->data;
}

bool find_daemon(char path[static PATH_MAX])
{
    static const char *const neighbours[] = {"hpcd", "../sbin/hpcd"};
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    const char *directory = self ? dirname(self) : NULL;
    for (size_t i = 0; directory && i < ARRAY_SIZE(neighbours); i++)
        if (snprintf(path, PATH_MAX, "%s/%s", directory, neighbours[i]) < PATH_MAX &&
            access(path, X_OK) == 0)
            return true;
    snprintf(path, PATH_MAX, "%s", SBINDIR "/hpcd");
    return access(path, F_OK) == 0;
}

/* It is kept above the places where it and the connection will go. Without it all but regions work.
 */
static int listen_for_programs(struct session *session)
{
    char name[sizeof(session->private_name)] = "hpcd-";
    random_name(name + strlen(name), 16);
    struct sockaddr_un address;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || frame_abstract_address(name, &address) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    memcpy(session->private_name, name, sizeof(name));
    return fcntl(fd, F_DUPFD_CLOEXEC, PRIVATE_FD + 2);
}

static int start_private(struct session *session, const char *path, uint64_t timeout_ns, bool bpf,
                         struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot start a private hpcd");
    AUTO_CLOSE int theirs = pair[1];
    control_adopt(pair[0], timeout_ns, &session->client);

    AUTO_CLOSE int programs = listen_for_programs(session);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs, PRIVATE_FD);
    if (programs >= 0)
        posix_spawn_file_actions_adddup2(&actions, programs, PRIVATE_FD + 1);
    else
        posix_spawn_file_actions_addclose(&actions, PRIVATE_FD + 1);
    AUTO_BUFFER struct buffer inherited = {0};
    for (const int *fd = inherited_descriptors(&inherited); *fd >= 0; fd++)
        if (*fd > PRIVATE_FD + 1)
            posix_spawn_file_actions_addclose(&actions, *fd);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    /* A session of its own keeps the terminal's ^C from it, so that it lives to give a summary.
     * The mask does the same for a scheduler's warning to every process of a job. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_setsigmask(&attributes, &all);

    char option[32];
    snprintf(option, sizeof(option), "--private=%d", PRIVATE_FD);
    pid_t pid;
    int r = posix_spawn(&pid, path, &actions, &attributes,
                        (char *[]){"hpcd", option, bpf ? "--engine=auto" : NULL, NULL}, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (r != 0)
        return error_set(error, ERROR_FAILED,
                         "no daemon is running, and %s cannot be started: %s; reinstall hpcd", path,
                         strerror(r));
    session->private_pid = pid;
    return 0;
}

int session_open(struct session *session, const struct args *args, enum fallback fallback,
                 struct error *error)
{
    *session = (struct session){.path = args->socket ?: DEFAULT_SOCKET};
    int timeout_ms = (int)MIN((args->timeout_ns + NS_PER_MS - 1) / NS_PER_MS, INT_MAX);
    int r = failure_give(hpcd_connect(session->path, timeout_ms, &session->client), error);
    if (fallback == FALLBACK_NONE || args->socket ||
        (r != -ENOENT && r != -ECONNREFUSED && r != -EACCES))
        return r;
    char daemon[PATH_MAX];
    if (!find_daemon(daemon))
        return error_set(error, ERROR_FAILED,
                         "counting needs hpcd, and this machine has only hpcctl, as a login node "
                         "does (there is no %s); run the same command on a compute node, as in "
                         "'srun hpcctl run -- ./program', or have the package hpcd installed here",
                         daemon);
    say("no daemon at " DEFAULT_SOCKET "; using a private one with your rights");
    return start_private(session, daemon, args->timeout_ns, false, error);
}

int session_open_private(struct session *session, const struct args *args, bool bpf,
                         struct error *error)
{
    *session = (struct session){.path = DEFAULT_SOCKET};
    char daemon[PATH_MAX];
    return find_daemon(daemon)
               ? start_private(session, daemon, args->timeout_ns, bpf, error)
               : error_set(error, ERROR_FAILED, "there is no %s; reinstall hpcd", daemon);
}

void session_close(struct session *session)
{
    if (!session->path)
        return;
    /* Not only close(): a held command has a copy of the descriptor. */
    if (session->private_pid > 0)
        shutdown(session->client->link.fd, SHUT_RDWR);
    hpcd_disconnect(TAKE(session->client));
    if (session->private_pid > 0)
        TEMP_FAILURE_RETRY(waitpid(session->private_pid, NULL, 0));
}

void session_export(const struct session *session, const struct args *args)
{
    AUTO_FREE char *path =
        args->socket && *args->socket != '/' ? realpath(args->socket, NULL) : NULL;
    if (args->socket)
        setenv("HPCD_SOCKET", path ?: args->socket, true);
    if (*session->private_name)
        setenv(REGION_SOCKET_VARIABLE, session->private_name, true);
    else
        unsetenv(REGION_SOCKET_VARIABLE);
}

static int call_library(struct hpcd_client *client, const char *method, const json_t *params,
                        const char *text, char **reply)
{
    const char *cgroup = json_get_string(params, "cgroup");
    uint64_t pid = json_get_u64(params, "pid");
    if (streq(method, "watch.start") && pid > 0 && pid <= INT_MAX)
        return hpcd_register_pid(client, (pid_t)pid, text, reply);
    if (streq(method, "watch.start") && cgroup)
        return hpcd_register_cgroup(client, cgroup, text, reply);
    if (streq(method, "job.start"))
        return hpcd_register_job(client, json_get_string(params, "job"), text, reply);
    if (streq(method, "watch.subscribe"))
        return hpcd_subscribe(client, json_get_string(params, "watch"), text);
    return hpcd_call(client, method, text, reply);
}

int session_request(struct session *session, const char *method, const json_t *params,
                    json_t **result, struct error *error)
{
    AUTO_FREE char *text = params ? json_dumps(params, JSON_COMPACT) : NULL;
    AUTO_FREE char *reply = NULL;
    int r = failure_give(call_library(session->client, method, params, text, &reply), error);
    if (r < 0 || !result)
        return r;
    *result = reply ? json_loads(reply, JSON_DECODE_ANY, NULL) : json_object();
    return *result ? 0 : error_set(error, ERROR_FAILED, "hpcd's answer has a number out of range");
}

int session_call(const struct args *args, enum fallback fallback, const char *method,
                 json_t **result, struct error *error)
{
    AUTO_SESSION struct session session;
    return session_open(&session, args, fallback, error)
               ?: session_request(&session, method, args->params, result, error);
}

int session_show_summary(const struct args *args, const char *method, struct error *error)
{
    /* The output is opened first: a watch that has been stopped cannot be asked again. */
    json_auto_t *summary = NULL;
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args->format, args->output, error)
                ?: session_call(args, FALLBACK_NONE, method, &summary, error);
    if (r < 0)
        return r;
    output_record(&output, summary);
    return output_flush(&output, error);
}
