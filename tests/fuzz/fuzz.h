/* What the fuzz targets share. A target takes any bytes, and aborts if a property does not hold.
 *
 * There are two programs, since hpcd and hpcctl do not link into one. Each is driven by libFuzzer
 * (engine.c) or replays files (replay.c). */
#pragma once

#include "util/error.h"
#include "util/json.h"

/* After which a replay gives up on an input. */
#define PATIENCE_S 120

struct target {
    const char *name;
    /* The text has a NUL after its `size` bytes, and may be changed. */
    void (*run)(char *text, size_t size);
    bool json_lines; /* for the mutator */
};

/* Each program has its own. It ends with NULL. */
extern const struct target *const targets[];

/* Makes the scratch directory, and has each message on stderr checked and dropped. Exits if there
 * is no such target. With FUZZ_VERBOSE set, messages and output are shown. */
const struct target *fuzz_begin(const char *name);
void fuzz_run(const struct target *target, const void *data, size_t size);
void fuzz_trace(const char *text, size_t size);
/* The messages on stderr since the input began, which a failure shows. The caller may change them.
 */
struct buffer *fuzz_messages(void);

_Noreturn void fuzz_fail(const char *format, ...) PRINTF(1, 2);
#define expect(condition) \
    ((condition) ? (void)0 : fuzz_fail("%s:%d: %s", __FILE__, __LINE__, #condition))

/* Declares both names of a function that Makefile.inc gives to the linker's --wrap. */
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

/* Returns whether `r` is a success. A failure must have filled in the error, which began zeroed. */
bool accepted(int r, const struct error *error);
/* Valid UTF-8, with nothing but newlines that a terminal would obey. */
void expect_printable(const char *text, size_t size);
/* One object with no key twice, in valid UTF-8. */
json_t *expect_json(const char *text, size_t size);
/* Every line, of which some may be copies of the input, and so have a key twice. */
void expect_json_lines(const char *text, size_t size);

/* Cuts off the next line, or returns NULL at the end. */
char *next_line(char **rest, const char *end, size_t *size);

struct scratch_path {
    char text[256];
};

struct scratch_path scratch_path(const char *name);
void scratch_write(const char *name, const char *data, size_t size);
/* Empty if there is no such file. */
void scratch_read(const char *name, struct buffer *out);
/* With all that is below it. */
void scratch_remove(const char *name);
