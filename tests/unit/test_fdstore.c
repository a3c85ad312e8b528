#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "daemon/base/fdstore.h"
#include "tests/unit/unit.h"

/* Leaves an entry with this note where systemd would put the nth. */
static void pass_entry(int n, const char *note)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    assert_int_equal(write(pair[1], note, strlen(note)), strlen(note));
    close(pair[1]);
    assert_int_equal(dup2(pair[0], SD_LISTEN_FDS_START + n), SD_LISTEN_FDS_START + n);
    if (pair[0] != SD_LISTEN_FDS_START + n)
        close(pair[0]);
}

static bool add_note(UNUSED const struct fdstore_name *name, const char *note, UNUSED int *fds,
                     UNUSED size_t n, void *context)
{
    buffer_add_text(context, note);
    return true;
}

static void opening_one_entry_hides_no_other(UNUSED void **state)
{
    pass_entry(0, "log ");
    pass_entry(1, "counters ");
    pass_entry(2, "state ");
    char pid[16];
    snprintf(pid, sizeof(pid), "%d", getpid());
    setenv("LISTEN_PID", pid, 1);
    setenv("LISTEN_FDS", "3", 1);
    setenv("LISTEN_FDNAMES", "L00000000000:000000000000:S00000000000", 1);

    AUTO_BUFFER struct buffer notes = {0};
    fdstore_open_marked('L', add_note, &notes);
    assert_int_equal(fcntl(SD_LISTEN_FDS_START, F_GETFD), -1);
    fdstore_open_marked('S', add_note, &notes);
    fdstore_open_all(add_note, &notes);
    assert_string_equal(buffer_text(&notes), "log state counters ");
    assert_int_equal(fdstore_count_passed(), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(opening_one_entry_hides_no_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
