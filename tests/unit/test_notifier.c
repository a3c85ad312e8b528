#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/notifier.h"
#include "tests/unit/unit.h"
#include "util/file.h"

struct listener {
    struct notice notice;
    int changes;
    int losses;
    struct listener *removes; /* when it is called */
};

static struct {
    char path[32];
    int fd;
    sd_event *loop;
    struct notifier *notifier;
} rig;

static void on_changed(struct notice *notice, UNUSED uint32_t mask, const char *name)
{
    struct listener *listener = CONTAINER_OF(notice, struct listener, notice);
    listener->changes += name != NULL;
    listener->losses += name == NULL;
    if (listener->removes)
        notifier_remove(&listener->removes->notice);
}

static void add(struct listener *listener, const char *entry)
{
    listener->notice = (struct notice){.mask = IN_ATTRIB, .entry = entry, .changed = on_changed};
    assert_ok(notifier_add(rig.notifier, rig.fd, ".", &listener->notice));
}

static void change(const char *entry)
{
    assert_ok(fchmodat(rig.fd, entry, 0700, 0));
}

static void drain(void)
{
    while (sd_event_run(rig.loop, 0) > 0)
        continue;
}

static int begin(UNUSED void **state)
{
    snprintf(rig.path, sizeof(rig.path), "/tmp/hpcd-notifier-XXXXXX");
    require(mkdtemp(rig.path));
    rig.fd = open(rig.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    require(mkdirat(rig.fd, "a", 0700) == 0 && mkdirat(rig.fd, "b", 0700) == 0);
    require(sd_event_new(&rig.loop) >= 0);
    notifier_new(rig.loop, &rig.notifier);
    return 0;
}

static int end(UNUSED void **state)
{
    notifier_free(rig.notifier);
    sd_event_unref(rig.loop);
    unlinkat(rig.fd, "a", AT_REMOVEDIR);
    unlinkat(rig.fd, "b", AT_REMOVEDIR);
    fd_close(&rig.fd);
    return rmdir(rig.path);
}

TEST(a_notice_is_told_only_of_its_entry)
{
    struct listener a = {0}, also_a = {0}, b = {0}, any = {0};
    add(&a, "a");
    add(&also_a, "a");
    add(&b, "b");
    add(&any, NULL);
    change("a");
    drain();
    assert_true(a.changes == 1 && also_a.changes == 1 && b.changes == 0 && any.changes == 1);
    notifier_remove(&a.notice);
    notifier_remove(&any.notice);
    change("a");
    change("b");
    drain();
    assert_true(a.changes == 1 && also_a.changes == 2 && b.changes == 1 && any.changes == 1);
    notifier_remove(&also_a.notice);
    notifier_remove(&b.notice);
}

TEST(a_callback_may_remove_any_notice)
{
    struct listener one = {0}, other = {.removes = &one}, any = {.removes = &any};
    one.removes = &other;
    add(&one, "a");
    add(&other, "a");
    change("a");
    drain();
    assert_int_equal(one.changes + other.changes, 1);
    notifier_remove(&one.notice);
    notifier_remove(&other.notice);

    add(&any, NULL);
    change("a");
    change("b");
    drain();
    assert_int_equal(any.changes, 1);
}

TEST(every_notice_is_told_once_of_lost_events)
{
    int64_t room;
    assert_ok(file_read_number(AT_FDCWD, "/proc/sys/fs/inotify/max_queued_events", &room));
    if (room > 1 << 20)
        skip(); /* filling the queue would take too long */
    struct listener one = {0}, other = {.removes = &one}, any = {0};
    one.removes = &other;
    add(&one, "c");
    add(&other, "d");
    add(&any, NULL);
    /* The kernel merges an event with the one before if they are the same. */
    for (int64_t i = 0; i <= room; i++)
        change(i % 2 ? "a" : "b");
    drain();
    assert_int_equal(any.changes, room);
    assert_int_equal(any.losses, 1);
    assert_int_equal(one.losses + other.losses, 1);
    notifier_remove(&one.notice);
    notifier_remove(&other.notice);
    notifier_remove(&any.notice);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_notice_is_told_only_of_its_entry, begin, end),
        cmocka_unit_test_setup_teardown(a_callback_may_remove_any_notice, begin, end),
        cmocka_unit_test_setup_teardown(every_notice_is_told_once_of_lost_events, begin, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
