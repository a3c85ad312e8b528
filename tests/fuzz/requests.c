/* What clients send to the whole daemon, a line at a time. The same bytes also go to the framing
 * alone, in pieces and with a small limit.
 *
 * "WWWWWWWWWWWWWWWW" stands for the last watch that a reply named, and model.h has more such. These
 * lines are not sent:
 *   !user, !admin   who sends what follows
 *   !count          events occur, and a millisecond or two pass
 *   !hangup         the sender closes its connection
 *   !restart        the daemon stops, and another starts
 *   {"ring":...}    the kernel writes a record for a watch with stacks: see ring.h
 * With "!alone" anywhere there is no descriptor store. */
#include <sys/socket.h>

#include "tests/fuzz/model.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/ring.h"
#include "tests/fuzz/targets.h"

#define LAST_WATCH "WWWWWWWWWWWWWWWW"
#define LINES_MAX 64
#define RUNS_MAX 3
#define FRAMED_MAX 512

/* Appends each line, or "!" for one that is too long. */
static void frame_in_pieces(const char *text, size_t size, size_t piece, size_t limit,
                            struct buffer *out)
{
    int pair[2];
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0);
    CLEANUP(frame_reader_free) struct frame_reader reader = {.limit = limit};
    for (size_t at = 0; !reader.ended; at += piece) {
        expect(at < size ? write(pair[0], text + at, MIN(piece, size - at)) > 0
                         : close(pair[0]) == 0);
        expect(frame_receive(&reader, pair[1]) >= 0 && reader.input.size <= limit + piece);
        const char *line;
        size_t length;
        for (int r; (r = frame_next(&reader, &line, &length)) != 0; buffer_add_text(out, "\n"))
            buffer_add(out, r > 0 ? line : "!", r > 0 ? length : 1);
    }
    close(pair[1]);
}

static void check_framing(const char *text, size_t size)
{
    size_t limit = 1 + size % 97, piece = 7 + size % 61;
    AUTO_BUFFER struct buffer framed = {0}, expected = {0};
    size = MIN(size, FRAMED_MAX);
    frame_in_pieces(text, size, piece, limit, &framed);
    for (size_t start = 0, end = 0; start < size; start = ++end) {
        bool blank = true;
        for (; end < size && text[end] != '\n'; end++)
            blank &= text[end] && strchr(" \t\r\v\f", text[end]);
        if (end - start > limit) {
            buffer_add_text(&expected, "!\n");
        } else if (!blank) {
            buffer_add(&expected, text + start, end - start);
            buffer_add_text(&expected, "\n");
        }
    }
    expect(framed.size == expected.size &&
           memcmp(buffer_text(&framed), buffer_text(&expected), framed.size) == 0);
}

struct session {
    struct rig rig;
    struct client *client;
    char *rest;
    const char *end;
    size_t n_lines;
    bool restart;
};

static bool step(struct rig *rig)
{
    struct session *session = CONTAINER_OF(rig, struct session, rig);
    size_t size;
    char *line = next_line(&session->rest, session->end, &size);
    session->restart = line && streq(line, "!restart");
    if (!line || session->restart || ++session->n_lines > LINES_MAX)
        return false;
    char *watch = strstr(line, LAST_WATCH);
    if (watch && *rig->watch)
        memcpy(watch, rig->watch, WATCH_ID_LENGTH);
    json_auto_t *record = skip_prefix(line, "{\"ring\":") ? json_loads(line, 0, NULL) : NULL;
    if (record)
        ring_write(record);
    else if (streq(line, "!user") || streq(line, "!admin"))
        session->client = streq(line, "!user") ? &rig->user : &rig->admin;
    else if (streq(line, "!count"))
        rig_count(rig);
    else if (streq(line, "!hangup"))
        rig_hang_up(session->client);
    else
        rig_send(session->client, line, size);
    return true;
}

static void run(char *text, size_t size)
{
    check_framing(text, size);
    rig_begin(!strstr(text, "!alone"));
    AUTO_BUFFER struct buffer input = {0};
    model_expand(text, size, &input);
    struct session session = {
        .rig = {.step = step,
                .config = "user_counters = yes\nuser_max_watches = 3\nuser_min_interval = 1ms\n"},
        .client = &session.rig.admin,
        .rest = (char *)buffer_text(&input),
        .restart = true,
    };
    session.end = session.rest + input.size;
    for (int i = 0; i < RUNS_MAX && session.restart; i++)
        expect(rig_run(&session.rig));
    rig_end();
    /* Whatever a client started, the next daemon can read what was saved of it. */
    expect(!model_state_was_refused());
    json_decref(rig_check_files());
}

const struct target target_requests = {"requests", run, true};
