/* Why something failed, for a person. Functions return a negative errno and fill one of these
 * where the number alone would not do. The text names the cause and the remedy. */
#pragma once

#include "util/macro.h"

/* Each kind has a stable name in the protocol: see error_name(). */
enum error_kind {
    ERROR_FAILED,
    ERROR_PARSE,
    ERROR_REQUEST,
    ERROR_METHOD,
    ERROR_PARAMS,
    ERROR_TOO_LARGE,
    ERROR_EVENT,
    ERROR_UNAVAILABLE,
    ERROR_DENIED,
    ERROR_KERNEL_DENIED,
    ERROR_QUOTA,
    ERROR_RESOURCES,
    ERROR_NO_PROCESS,
    ERROR_NO_CGROUP,
    ERROR_NO_WATCH,
    ERROR_NO_JOB,
    ERROR_CONFLICT,
    ERROR_NO_LOG,
    ERROR_KINDS,
};

struct error {
    enum error_kind kind;
    char text[640];
};

/* Returns the negative errno that goes with the kind. */
int error_format(struct error *error, enum error_kind kind, const char *format, ...) PRINTF(3, 4);
/* Appends the description of the negative errno r, and a remedy where r implies one. */
void error_describe(struct error *error, int r, const char *format, ...) PRINTF(3, 4);

/* These give a negative errno, in a way that static analysis can see. */
#define error_set(...) error_code(error_format(__VA_ARGS__))
#define error_system(error, r, ...)                  \
    ({                                               \
        int code_ = error_code(r);                   \
        error_describe((error), code_, __VA_ARGS__); \
        code_;                                       \
    })
#define error_errno(error, ...) error_system(error, -errno, __VA_ARGS__)
#define error_memory(error) error_system(error, -ENOMEM, "cannot allocate")

static inline int error_code(int r)
{
    return r < 0 ? r : -EIO;
}

/* Puts context, such as a file and a line, in front of the text. */
void error_prefix(struct error *error, const char *format, ...) PRINTF(2, 3);

const char *error_name(enum error_kind kind);
/* A name from a later release reads as ERROR_FAILED. */
enum error_kind error_kind_from_name(const char *name);
