/* The functions of one file, or of the kernel, by where they lie. */
#pragma once

#include "client/report/sandbox.h"
#include "util/buffer.h"

/* Of a table's entries, and of its names. */
#define SYMBOLS_BYTES_MAX ((size_t)1 << 30)

#define BUILD_ID_TEXT_SIZE 129

/* Zero is an empty table. */
struct symbols {
    struct buffer entries;
    struct buffer names;
    char build_id[BUILD_ID_TEXT_SIZE]; /* in hexadecimal, or "" */
};

/* Zero to begin with. It starts when it is first needed, and not again if it fails. */
struct demangler {
    struct sandbox sandbox;
    bool started;
};

/* A size of 0 reaches to the next. Of several at one place, the one of the lowest rank is kept. */
void symbols_add(struct symbols *symbols, uint64_t start, uint64_t size, unsigned rank,
                 const char *name);
/* After the last is added. */
void symbols_sort(struct symbols *symbols);
/* The name, demangled, or NULL. It lasts as long as the table. */
const char *symbols_find(struct symbols *symbols, uint64_t place, struct demangler *demangler);
/* From a sandbox, and into an empty table in its parent. */
bool symbols_send(const struct symbols *symbols, int socket);
bool symbols_receive(struct symbols *symbols, int socket);
void symbols_free(struct symbols *symbols);

void build_id_spell(char text[BUILD_ID_TEXT_SIZE], const unsigned char *id, size_t size);

/* Those that a process has listed for the code that it made, by address. Call it only in a sandbox.
 */
void symbols_read_perf_map(struct symbols *symbols, int fd);
/* Those of the running kernel, by address. None if it hides them from this user. */
void symbols_read_kernel(struct symbols *symbols);

/* Those of an ELF file and its separate debug file, by offset in the former. Returns NULL, or why
 * there are none. Call it only in a sandbox. It is in libdw.c, or in no_libdw.c. */
const char *symbols_read_file(struct symbols *symbols, const char *path, int fd);
