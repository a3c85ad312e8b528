#include "tests/fuzz/ring.h"

#include <fcntl.h>
#include <linux/perf_event.h>

#include "tests/fuzz/fuzz.h"
#include "util/clock.h"

/* Beyond the largest that Linux gives, so that /proc has nothing on them. */
#define FIRST_PID 5000000
#define PIDS 8
#define CHAIN_MAX 64

static struct {
    int fd;
    uint64_t id;
    uint64_t head;
} ring = {.fd = -1};

void ring_choose(int fd, int counter)
{
    fd_close(&ring.fd);
    ring.fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    ring.id = (uint64_t)counter;
    ring.head = 0;
}

static void add_word(struct buffer *out, uint64_t word)
{
    buffer_add(out, &word, sizeof(word));
}

static void add_pid(struct buffer *out, int64_t wanted)
{
    pid_t pid = wanted == getpid() ? getpid() : FIRST_PID + (pid_t)((uint64_t)wanted % PIDS);
    buffer_add(out, &pid, sizeof(pid));
}

static void add_text(struct buffer *out, const char *text, size_t limit)
{
    /* Cut to its limit, a name may end within a character. */
    buffer_add(out, text, strnlen(text, limit));
    buffer_add(out, &(uint64_t){0}, sizeof(uint64_t) - out->size % sizeof(uint64_t));
}

static void add_body(struct buffer *out, uint32_t type, const json_t *description)
{
    const json_t *words = json_object_get(description, "words");
    int64_t pid = (int64_t)json_get_u64(description, "pid");
    int64_t tid = (int64_t)json_get_u64(description, "tid");
    size_t n_words = type == PERF_RECORD_MMAP2 ? 7 : 0;
    if (type == PERF_RECORD_FORK || type == PERF_RECORD_EXIT) {
        int64_t ids[] = {pid, json_at(words, 0), tid, json_at(words, 1)};
        for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
            add_pid(out, ids[i]);
        add_word(out, monotonic_ns());
    } else if (type == PERF_RECORD_SAMPLE) {
        n_words = MIN(json_array_size(words), CHAIN_MAX);
        add_word(out, ring.id);
        add_pid(out, pid);
        add_pid(out, tid);
        add_word(out, monotonic_ns());
        add_word(out, n_words); /* a period, or if there is none, the length of the chain */
        add_word(out, n_words);
    } else if (type == PERF_RECORD_COMM || type == PERF_RECORD_MMAP2) {
        add_pid(out, pid);
        add_pid(out, tid);
    } else {
        add_word(out, ring.id);
        add_word(out, (uint32_t)json_at(words, 0));
    }
    for (size_t i = 0; i < n_words; i++)
        add_word(out, (uint64_t)json_at(words, i));
    const json_t *copy = type == PERF_RECORD_SAMPLE ? json_object_get(description, "copy") : NULL;
    for (size_t i = 0; i < MIN(json_array_size(copy), CHAIN_MAX); i++)
        add_word(out, (uint64_t)json_at(copy, i));
    if (type == PERF_RECORD_COMM || type == PERF_RECORD_MMAP2)
        add_text(out, json_get_text(description, "text"), type == PERF_RECORD_COMM ? 15 : 512);
    if (type != PERF_RECORD_SAMPLE) {
        add_pid(out, pid);
        add_pid(out, tid);
        add_word(out, monotonic_ns());
        add_word(out, ring.id);
    }
}

void ring_write(const json_t *description)
{
    struct perf_event_header header = {(uint32_t)json_get_u64(description, "ring"),
                                       (uint16_t)json_get_u64(description, "misc"), 0};
    AUTO_BUFFER struct buffer record = {0};
    buffer_add(&record, &header, sizeof(header));
    add_body(&record, header.type, description);
    header.size = (uint16_t)record.size;
    memcpy(record.data, &header, sizeof(header));
    /* No ring is smaller than a page, so this never wraps. */
    size_t page = (size_t)getpagesize();
    if (ring.fd < 0 || ring.head + record.size > page)
        return;
    expect(pwrite(ring.fd, record.data, record.size, (off_t)(page + ring.head)) > 0);
    ring.head += record.size;
    expect(pwrite(ring.fd, &ring.head, sizeof(ring.head),
                  offsetof(struct perf_event_mmap_page, data_head)) > 0);
}
