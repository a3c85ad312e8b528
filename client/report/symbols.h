/* The functions of one file, or of the kernel, by where they lie. */
#pragma once

#include "util/buffer.h"

/* Zero is an empty table. */
struct symbols {
    struct buffer entries;
    struct buffer names;
    char build_id[129]; /* in hexadecimal, or "" */
};

/* A size of 0 reaches to the next. Of several at one place, the one of the lowest rank is kept. */
void symbols_add(struct symbols *symbols, uint64_t start, uint64_t size, unsigned rank,
                 const char *name);
/* After the last is added. */
void symbols_sort(struct symbols *symbols);
/* The name, demangled, or NULL. It lasts as long as the table. */
const char *symbols_find(struct symbols *symbols, uint64_t place);
void symbols_free(struct symbols *symbols);

/* Those of the running kernel, by address. None if it hides them from this user. */
void symbols_read_kernel(struct symbols *symbols);

/* Those of an ELF file and its separate debug file, by offset in the former. Returns NULL, or why
 * there are none. It is in libdw.c, or in no_libdw.c. */
const char *symbols_read_file(struct symbols *symbols, const char *path, int fd);
