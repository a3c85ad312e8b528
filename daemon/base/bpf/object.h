/* Loads one of the BPF objects that are built into hpcd, and talks to what it has loaded.
 *
 * libbpf is opened for the length of a load and closed again. Everything afterwards goes through
 * the bpf() system call, so a daemon that loads nothing never maps the library. */
#pragma once

#include <linux/bpf.h>

#include "util/buffer.h"
#include "util/error.h"

struct object_map {
    const char *name;
    uint32_t n_entries;  /* or 0 to leave it */
    uint32_t value_size; /* likewise */
    int *fd;             /* or NULL if only the programs need it */
};

struct object_program {
    const char *name;
    int *fd;
};

struct object {
    enum {
        OBJECT_ACCOUNTING,
        OBJECT_CGROUP_RING,
        OBJECT_FOREIGN_PROBE,
        OBJECT_TRACKER,
        OBJECT_SAMPLER
    } image;
    const void *constants; /* the whole of its .rodata */
    size_t constants_size;
    const struct object_map *maps;
    size_t n_maps;
    const struct object_program *programs;
    size_t n_programs;
};

/* Blocks. The descriptors are the caller's to close, even on failure. */
int object_load(const struct object *object, struct error *error);

int object_call(enum bpf_cmd command, union bpf_attr *attr);
/* Returns a descriptor that keeps the program attached. `tracepoint` is NULL for a program that
 * was loaded for one. -ENOENT if the kernel has no such tracepoint. */
int object_attach(int program, const char *tracepoint);
/* Likewise for an iterator. */
int object_attach_iterator(int program);
/* Runs that once, and returns whether it got to the end. `take` consumes what it can of the
 * records, or is NULL. */
bool object_iterate(int link, void (*take)(struct buffer *input, void *context), void *context);
/* -EINVAL unless the descriptor is a map of that type. */
int object_map_info(int map, enum bpf_map_type type, struct bpf_map_info *info);

/* Adds a hash or an array that stays for as long as the daemon does to the sum that follows. */
void object_count_map(int map);
/* An estimate of their kernel memory, from their shapes. */
size_t object_counted_bytes(void);

struct mapping {
    void *start;
    size_t size;
};

int mapping_open(struct mapping *mapping, int map, size_t offset, size_t size, bool writable);
/* Maps the whole of an array. -EINVAL unless it has that many values of that size. */
int mapping_open_array(struct mapping *mapping, int map, size_t n, size_t size, bool writable);
void mapping_close(struct mapping *mapping);
