/* Stacks with their copies, through the unwinder and then the report, and the file of their code.
 *
 * Records come first. After a line "!file" is what each path holds: an ELF file, or a list of
 * symbols as in /tmp/perf-PID.map. After "!answers" is instead what the sandboxes say, as one might
 * that a file has taken over.
 *
 * A sandbox is a thread here, so that the fuzzer sees into it. That holds for the other targets
 * too, where every file is missing. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>

#include "client/report/unwind.h"
#include "tests/fuzz/commands.h"

#define PROGRAM "program"
#define SANDBOXES_MAX 64

static struct box {
    bool used;
    pthread_t thread;
    sandbox_work *work; /* or NULL, and then it has no thread */
    int socket, file;
    struct scratch_path path;
} boxes[SANDBOXES_MAX];

static struct span answers;

static void *serve(void *argument)
{
    struct box *box = argument;
    box->work(box->socket, box->file, box->path.text);
    shutdown(box->socket, SHUT_RDWR);
    return NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(sandbox_start);
int __wrap_sandbox_start(struct sandbox *sandbox, sandbox_work *work, const char *path,
                         UNUSED uid_t reader)
{
    struct box *box = boxes;
    while (box->used)
        expect(++box < boxes + SANDBOXES_MAX);
    /* The demangler is libstdc++'s, and the vDSO the kernel's. */
    if (!path && !answers.text)
        return -ENOENT;
    int pair[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM | (answers.text ? SOCK_NONBLOCK : 0), 0, pair) == 0);
    *sandbox = (struct sandbox){1 + (pid_t)(box - boxes), pair[0]};
    *box = (struct box){true, .socket = pair[1], .file = -1, .path = scratch_path(PROGRAM)};
    if (answers.text || !path)
        return 0;
    box->work = work;
    box->file = open(box->path.text, O_RDONLY | O_CLOEXEC);
    box->file = box->file < 0 ? -errno : box->file;
    if (skip_prefix(path, "/tmp/perf-"))
        box->path = (struct scratch_path){"/tmp/perf-0.map"}; /* which only tells the format */
    expect(pthread_create(&box->thread, NULL, serve, box) == 0);
    return 0;
}

WRAPPED(sandbox_stop);
void __wrap_sandbox_stop(struct sandbox *sandbox)
{
    if (sandbox->pid == 0)
        return;
    struct box *box = &boxes[sandbox->pid - 1];
    close(sandbox->fd);
    if (box->work)
        pthread_join(box->thread, NULL);
    close(box->socket);
    close(box->file); /* the work may have, and nothing has been opened since */
    box->used = false;
    *sandbox = (struct sandbox){0};
}

WRAPPED(sandbox_receive);
bool __wrap_sandbox_receive(int socket, void *data, size_t size)
{
    if (!answers.text)
        return __real_sandbox_receive(socket, data, size);
    if (size > answers.size)
        return false;
    memcpy(data, answers.text, size);
    answers = (struct span){answers.text + size, answers.size - size};
    /* A table may claim 1 GiB, which is more than the fuzzer allows. */
    if (size == sizeof(size_t))
        memset((char *)data + 2, 0, 2);
    return true;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* As hpcd writes it: with no blanks, and a stack with a chain and then its copy. */
static void add_record(struct buffer *out, json_t *record)
{
    json_auto_t *copy = json_incref(json_object_get(record, "copy"));
    json_object_del(record, "copy");
    json_object_del(record, "whole");
    json_object_set(record, "copy", copy);
    json_add(out, record);
    buffer_add_text(out, "\n");
}

static void unwind_all(struct buffer *records, struct buffer *log)
{
    AUTO_FREE struct address_space *space = calloc(1, sizeof(*space));
    CLEANUP(log_parser_free) struct log_parser parser = {0};
    for (const char *line = buffer_text(records); *line; line = strchr(line, '\n') + 1) {
        const struct log_record *record = log_parse(&parser, line);
        size_t start = log->size;
        if (record && record->type == LOG_STACK) {
            unwind_record(space, record, log);
            json_auto_t *unwound = expect_json(log->data + start, log->size - start);
            expect(!json_object_get(unwound, "copy"));
        } else if (record) {
            address_space_take(space, record);
            buffer_add(log, record->text.text, record->text.size);
        }
        buffer_add_text(log, "\n");
    }
    address_space_free(space);
}

static void run(char *text, size_t size)
{
    AUTO_BUFFER struct buffer records = {0}, log = {0}, out = {0};
    const char *end = text + size, *line;
    while ((line = next_line(&text, end, &size)) && *line != '!') {
        json_auto_t *record = json_loadb(line, size, 0, NULL);
        if (json_is_object(record))
            add_record(&records, record);
    }
    if (!line || text >= end)
        return;
    if (streq(line, "!answers"))
        answers = (struct span){text, (size_t)(end - text)};
    else
        scratch_write(PROGRAM, text, (size_t)(end - text));
    unwind_all(&records, &log);
    fuzz_trace(log.data, log.size);
    scratch_write(LOG, buffer_text(&log), log.size);
    run_command("report --folded --offsets", LOG, &out);
    run_command("report --functions -f json", LOG, &out);
    answers = (struct span){0};
}

const struct target target_programs = {"programs", run, false};
