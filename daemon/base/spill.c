#include "daemon/base/spill.h"

#include <sys/mman.h>

#include "util/clock.h"
#include "util/json.h"

int spill_create(void)
{
    if (!fdstore_available())
        return -ENOTSUP;
    int fd = memfd_create("hpcd-spill", MFD_CLOEXEC);
    return fd < 0 ? negative_errno() : fd;
}

void spill_drop(struct spill *spill)
{
    if (spill->fd >= 0)
        fdstore_remove(&spill->name);
    fd_close(&spill->fd);
}

/* The old one goes last, so a crash can leave two. The note tells which is the later. */
int spill_store(struct spill *spill, enum spill_kind kind, int *fd)
{
    AUTO_BUFFER struct buffer note = {0}, fds = {0};
    buffer_printf(&note, "{\"spilled_ns\":%ju}", (uintmax_t)monotonic_ns());
    buffer_add(&fds, fd, sizeof(*fd));
    struct fdstore_name name = fdstore_new_name();
    name.text[0] = (char)kind;
    int r = fdstore_add(&name, &note, &fds);
    if (r < 0)
        return r;
    spill_drop(spill);
    *spill = (struct spill){fd_take(fd), name};
    return 0;
}

struct latest {
    struct spill *spill;
    uint64_t spilled_ns;
};

static bool take_if_later(const struct fdstore_name *name, const char *text, int *fds, size_t n,
                          void *context)
{
    struct latest *latest = context;
    json_auto_t *note = json_loads(text, 0, NULL);
    uint64_t spilled_ns = json_get_u64(note, "spilled_ns");
    if (n != 1 || spilled_ns <= latest->spilled_ns)
        return false;
    spill_drop(latest->spill);
    *latest->spill = (struct spill){fd_take(&fds[0]), *name};
    latest->spilled_ns = spilled_ns;
    return true;
}

void spill_adopt(struct spill *spill, enum spill_kind kind)
{
    fdstore_open_marked((char)kind, take_if_later, &(struct latest){spill, 0});
}
