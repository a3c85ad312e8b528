#include "client/filter/ended.h"

#include <sys/mman.h>

#include "record/inputs.h"
#include "record/record.h"

#define FIRST_SLOTS (UINT64_C(1) << 16)

struct slot {
    struct key {
        uint64_t hash; /* of the whole name and the rest of the key; 0 in an empty slot */
        char watch[WATCH_ID_LENGTH];
    } key;
    struct stretch value;
};

struct place {
    int fd;
    off_t offset;
};

static uint64_t mix(uint64_t hash, uint64_t more)
{
    hash = (hash ^ more) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* A stretch has no time, and goes by its index. A summary goes by its seq and time. */
static struct key key_of(struct span watch, uint64_t number, uint64_t time_us)
{
    struct key key = {0};
    for (size_t i = 0; i < watch.size; i++)
        key.hash = mix(key.hash, (unsigned char)watch.text[i]);
    key.hash = mix(mix(key.hash, number), time_us) ?: 1;
    memcpy(key.watch, watch.text, MIN(watch.size, sizeof(key.watch)));
    return key;
}

static uint64_t slots_of(unsigned file)
{
    return FIRST_SLOTS << 2 * file;
}

/* Returns whether the key is there. If not, `place` is where it belongs in the last file. */
static int find(const struct ended *ended, const struct key *key, struct stretch *value,
                struct place *place)
{
    for (unsigned file = 0; file < ended->n_files; file++)
        for (uint64_t i = key->hash;; i++) {
            struct slot slot = {0};
            *place = (struct place){ended->fds[file], (off_t)(i % slots_of(file) * sizeof(slot))};
            if (pread(place->fd, &slot, sizeof(slot), place->offset) < 0)
                return negative_errno();
            if (slot.key.hash == 0)
                break;
            if (memcmp(&slot.key, key, sizeof(*key)) == 0) {
                *value = slot.value;
                return 1;
            }
        }
    return 0;
}

/* Returns whether the key is new. No file gets more than half full. */
static int put(struct ended *ended, struct slot slot)
{
    if (ended->n_files == 0 || 2 * ended->n_in_last == slots_of(ended->n_files - 1)) {
        if (ended->n_files == ENDED_FILES_MAX)
            return -EFBIG;
        int fd = ended->n_files == 0 ? memfd_create("ended", MFD_CLOEXEC) : temporary_open();
        if (fd < 0)
            return negative_errno();
        ended->fds[ended->n_files++] = fd;
        ended->n_in_last = 0;
    }
    struct place place = {.fd = -1};
    int found = find(ended, &slot.key, &(struct stretch){0}, &place);
    if (found < 0)
        return found;
    errno = ENOSPC;
    if (pwrite(place.fd, &slot, sizeof(slot), place.offset) != sizeof(slot))
        return negative_errno();
    ended->n_in_last += !found;
    return !found;
}

static int explain(int r, struct error *error)
{
    return r >= 0 ? r : temporary_fail(r, "filter fewer files at a time", error);
}

int ended_load(struct ended *ended, struct span watch, struct seen *seen, struct error *error)
{
    while (seen->n < STRETCHES_MAX) {
        struct key key = key_of(watch, seen->n, LOG_ABSENT);
        struct stretch stretch = {0};
        int r = find(ended, &key, &stretch, &(struct place){0});
        if (r <= 0)
            return explain(r, error);
        seen_append(seen, stretch);
    }
    return 0;
}

int ended_store(struct ended *ended, struct span watch, const struct seen *seen,
                struct error *error)
{
    int r = 0;
    for (uint32_t i = 0; r >= 0 && i < seen->n; i++)
        r = put(ended, (struct slot){key_of(watch, i, LOG_ABSENT), seen->items[i]});
    return explain(MIN(r, 0), error);
}

int ended_add_summary(struct ended *ended, const struct log_record *summary, struct error *error)
{
    uint64_t time_us = or_zero(summary->time_us);
    return explain(put(ended, (struct slot){.key = key_of(summary->watch, summary->seq, time_us)}),
                   error);
}

void ended_free(struct ended *ended)
{
    while (ended->n_files > 0)
        close(ended->fds[--ended->n_files]);
}
