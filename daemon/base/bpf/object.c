#include "daemon/base/bpf/object.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#define READ_SIZE ((size_t)32 << 10)
/* What the kernel adds to each entry of a hash, and its size of a bucket. */
#define HASH_ENTRY_BYTES 48
#define HASH_BUCKET_BYTES 16

static _Atomic size_t counted_bytes;

int object_call(enum bpf_cmd command, union bpf_attr *attr)
{
    int r = (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
    return r < 0 ? negative_errno() : r;
}

int object_attach(int program, const char *tracepoint)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.raw_tracepoint.name = (uintptr_t)tracepoint;
    attr.raw_tracepoint.prog_fd = program;
    return object_call(BPF_RAW_TRACEPOINT_OPEN, &attr);
}

int object_attach_iterator(int program)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.link_create.prog_fd = (uint32_t)program;
    attr.link_create.attach_type = BPF_TRACE_ITER;
    return object_call(BPF_LINK_CREATE, &attr);
}

bool object_iterate(int link, void (*take)(struct buffer *input, void *context), void *context)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.iter_create.link_fd = (uint32_t)link;
    AUTO_CLOSE int records = object_call(BPF_ITER_CREATE, &attr);
    AUTO_BUFFER struct buffer input = {0};
    ssize_t size = -1;
    while (records >= 0 &&
           (size = read(records, buffer_reserve(&input, READ_SIZE), READ_SIZE)) > 0) {
        input.size += take ? (size_t)size : 0;
        if (take)
            take(&input, context);
    }
    return size == 0;
}

int object_map_info(int map, enum bpf_map_type type, struct bpf_map_info *info)
{
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    memset(info, 0, sizeof(*info));
    attr.info.bpf_fd = map;
    attr.info.info_len = sizeof(*info);
    attr.info.info = (uintptr_t)info;
    int r = object_call(BPF_OBJ_GET_INFO_BY_FD, &attr);
    return r < 0 ? r : info->type == type ? 0 : -EINVAL;
}

void object_count_map(int map)
{
    struct bpf_map_info info;
    bool is_hash = object_map_info(map, BPF_MAP_TYPE_HASH, &info) == 0;
    size_t buckets = is_hash, each = info.value_size;
    while (is_hash && buckets < info.max_entries)
        buckets *= 2;
    each += is_hash ? HASH_ENTRY_BYTES + info.key_size : 0;
    counted_bytes += info.max_entries * each + buckets * HASH_BUCKET_BYTES;
}

size_t object_counted_bytes(void)
{
    return counted_bytes;
}

int mapping_open(struct mapping *mapping, int map, size_t offset, size_t size, bool writable)
{
    int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    void *start = mmap(NULL, size, protection, MAP_SHARED, map, (off_t)offset);
    if (start == MAP_FAILED)
        return negative_errno();
    *mapping = (struct mapping){start, size};
    return 0;
}

int mapping_open_array(struct mapping *mapping, int map, size_t n, size_t size, bool writable)
{
    struct bpf_map_info info;
    int r = object_map_info(map, BPF_MAP_TYPE_ARRAY, &info);
    if (r < 0)
        return r;
    if (info.max_entries != n || info.value_size != size)
        return -EINVAL;
    return mapping_open(mapping, map, 0, n * size, writable);
}

void mapping_close(struct mapping *mapping)
{
    if (mapping->start)
        munmap(TAKE(mapping->start), mapping->size);
}
