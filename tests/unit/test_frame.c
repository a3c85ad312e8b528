#include <fcntl.h>
#include <sys/socket.h>

#include "proto/frame.h"
#include "tests/unit/unit.h"

#define LIMIT 8

struct link {
    int in;
    int out;
    struct frame_reader reader;
    struct buffer seen; /* each line and a bar; "!" stands for an oversized one */
};

static struct link link_open(void)
{
    int pair[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
    return (struct link){.in = pair[0], .out = pair[1], .reader.limit = LIMIT};
}

static void link_close(struct link *link)
{
    fd_close(&link->in);
    fd_close(&link->out);
    frame_reader_free(&link->reader);
    buffer_free(&link->seen);
}

static void receive(struct link *link, int expected)
{
    assert_int_equal(frame_receive(&link->reader, link->in), expected);
    const char *line;
    size_t size;
    for (int r; (r = frame_next(&link->reader, &line, &size)) != 0;) {
        require(r == 1 || r == -EMSGSIZE);
        buffer_printf(&link->seen, "%.*s|", r == 1 ? (int)size : 1, r == 1 ? line : "!");
    }
}

static void deliver(struct link *link, const char *bytes, size_t n)
{
    assert_int_equal(write(link->out, bytes, n), n);
    receive(link, 1);
}

static void check_in_pieces(const char *input, size_t piece, const char *expected)
{
    CLEANUP(link_close) struct link link = link_open();
    for (size_t at = 0, size = strlen(input); at < size; at += piece)
        deliver(&link, input + at, MIN(piece, size - at));
    fd_close(&link.out);
    receive(&link, 0);
    assert_string_equal(buffer_text(&link.seen), expected);
}

TEST(lines_do_not_depend_on_how_the_bytes_arrive)
{
    static const char *const examples[][2] = {
        {"one\ntwo\n", "one|two|"},
        {"\n \r\na\r\n\n", "a\r|"},
        {"a\nlast", "a|last|"},
        {"12345678\n123456789\nok\n", "12345678|!|ok|"},
        {"far, far over the limit\nand another\nok\nand the last one", "!|!|ok|!|"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++)
        for (size_t piece = 1; piece <= strlen(examples[i][0]); piece++)
            check_in_pieces(examples[i][0], piece, examples[i][1]);
}

TEST(random_lines_come_through)
{
    struct rng rng = {6};
    for (int trial = 0; trial < 200; trial++) {
        AUTO_BUFFER struct buffer input = {0}, expected = {0};
        for (int line = 0; line < 20; line++) {
            int width = 2 + (int)rng_below(&rng, LIMIT + 4);
            buffer_printf(&input, "%0*d\n", width, line);
            if (width > LIMIT)
                buffer_add_text(&expected, "!|");
            else
                buffer_printf(&expected, "%0*d|", width, line);
        }
        check_in_pieces(buffer_text(&input), 1 + rng_below(&rng, 40), buffer_text(&expected));
    }
}

TEST(a_line_waits_for_its_newline)
{
    CLEANUP(link_close) struct link link = link_open();
    deliver(&link, "abc", 3);
    receive(&link, -EAGAIN);
    assert_string_equal(buffer_text(&link.seen), "");
    deliver(&link, "\n", 1);
    assert_string_equal(buffer_text(&link.seen), "abc|");
}

TEST(an_endless_line_is_reported_once_and_not_stored)
{
    CLEANUP(link_close) struct link link = link_open();
    char block[4096];
    memset(block, 'x', sizeof(block));
    for (int i = 0; i < 1000; i++)
        deliver(&link, block, sizeof(block));
    assert_string_equal(buffer_text(&link.seen), "!|");
    assert_in_range(link.reader.input.capacity, 1, 65536);
}

/* Sends a line with the writing end of a new pipe, and returns the reading end. */
static int send_pipe(struct link *link)
{
    int ends[2];
    assert_ok(pipe2(ends, O_NONBLOCK));
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.bytes = {0}};
    control.header.cmsg_len = CMSG_LEN(sizeof(int));
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.bytes + CMSG_LEN(0), &ends[1], sizeof(int));
    struct msghdr message = {
        .msg_iov = &(struct iovec){"fd\n", 3},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    assert_int_equal(sendmsg(link->out, &message, 0), 3);
    close(ends[1]);
    receive(link, 1);
    assert_string_equal(buffer_text(&link->seen), "fd|");
    return ends[0];
}

TEST(a_welcome_descriptor_arrives)
{
    CLEANUP(link_close) struct link link = link_open();
    AUTO_BUFFER struct buffer fds = {0};
    link.reader.fds = &fds;
    AUTO_CLOSE int reading = send_pipe(&link), writing = -1;
    require(fds.size == sizeof(int));
    memcpy(&writing, fds.data, sizeof(int));
    assert_int_equal(fcntl(writing, F_GETFD), FD_CLOEXEC);
    assert_int_equal(write(writing, "x", 1), 1);
    assert_int_equal(read(reading, &(char){0}, 1), 1);
}

TEST(an_unwelcome_descriptor_is_closed)
{
    CLEANUP(link_close) struct link link = link_open();
    AUTO_CLOSE int reading = send_pipe(&link);
    assert_int_equal(read(reading, &(char){0}, 1), 0);
}

TEST(an_address_holds_107_bytes)
{
    char path[109] = {0};
    struct sockaddr_un address;
    memset(path, 'p', 107);
    assert_ok(frame_address(path, &address));
    assert_string_equal(address.sun_path, path);
    path[107] = 'p';
    assert_int_equal(frame_address(path, &address), -ENAMETOOLONG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_do_not_depend_on_how_the_bytes_arrive),
        cmocka_unit_test(random_lines_come_through),
        cmocka_unit_test(a_line_waits_for_its_newline),
        cmocka_unit_test(an_endless_line_is_reported_once_and_not_stored),
        cmocka_unit_test(a_welcome_descriptor_arrives),
        cmocka_unit_test(an_unwelcome_descriptor_is_closed),
        cmocka_unit_test(an_address_holds_107_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
