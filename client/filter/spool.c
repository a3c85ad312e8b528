#include "client/filter/spool.h"

#include "record/inputs.h"
#include "util/file.h"

/* Places in the file are counted from 1, so that 0 is none. */
struct entry {
    uint64_t next;
    uint64_t next_chain;
    uint64_t size; /* of the text that follows */
};

static int fail(int r, struct error *error)
{
    return temporary_fail(r, "use -f json", error);
}

static int create(struct spool *spool)
{
    spool->fd = temporary_open();
    spool->open = spool->fd >= 0;
    return spool->open ? 0 : negative_errno();
}

static int link_from(struct spool *spool, uint64_t from, size_t field, uint64_t to)
{
    bool linked = from == 0 || pwrite(spool->fd, &to, sizeof(to), (off_t)(from - 1 + field)) > 0;
    return linked ? 0 : negative_errno();
}

int spool_add(struct spool *spool, uint64_t *chain, struct span text, struct error *error)
{
    buffer_clear(&spool->entry);
    buffer_add(&spool->entry, &(struct entry){.size = text.size}, sizeof(struct entry));
    buffer_add(&spool->entry, text.text, text.size);
    uint64_t place = spool->size + 1;
    int r = spool->open ? 0 : create(spool);
    r = r ?: fd_write(spool->fd, spool->entry.data, spool->entry.size, NULL);
    if (r == 0 && *chain)
        r = link_from(spool, *chain, offsetof(struct entry, next), place);
    else if (r == 0)
        r = link_from(spool, spool->last_chain, offsetof(struct entry, next_chain), place);
    if (r < 0)
        return fail(r, error);
    spool->last_chain = *chain ? spool->last_chain : place;
    spool->size += spool->entry.size;
    *chain = place;
    return 0;
}

static int read_at(const struct spool *spool, uint64_t place, void *data, size_t size)
{
    errno = 0;
    return pread(spool->fd, data, size, (off_t)(place - 1)) == (ssize_t)size ? 0 : negative_errno();
}

int spool_replay(struct spool *spool,
                 int (*take)(void *context, struct span text, bool first, struct error *error),
                 void *context, struct error *error)
{
    uint64_t next_chain = 0;
    bool first = true;
    for (uint64_t place = spool->size > 0; place;) {
        struct entry entry;
        int r = read_at(spool, place, &entry, sizeof(entry));
        if (r < 0)
            return fail(r, error);
        buffer_clear(&spool->entry);
        char *text = buffer_reserve(&spool->entry, entry.size);
        r = read_at(spool, place + sizeof(entry), text, entry.size);
        if (r < 0)
            return fail(r, error);
        if ((r = take(context, (struct span){text, entry.size}, first, error)) < 0)
            return r;
        next_chain = first ? entry.next_chain : next_chain;
        first = entry.next == 0;
        place = entry.next ?: next_chain;
    }
    return 0;
}

void spool_free(struct spool *spool)
{
    if (spool->open)
        close(spool->fd);
    buffer_free(&spool->entry);
}
