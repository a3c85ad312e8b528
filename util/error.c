#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    int number;
} kinds[ERROR_KINDS] = {
    [ERROR_FAILED] = {"failed", EIO},
    [ERROR_PARSE] = {"parse-error", EBADMSG},
    [ERROR_REQUEST] = {"invalid-request", EBADMSG},
    [ERROR_METHOD] = {"unknown-method", ENOSYS},
    [ERROR_PARAMS] = {"invalid-params", EINVAL},
    [ERROR_TOO_LARGE] = {"too-large", EMSGSIZE},
    [ERROR_EVENT] = {"bad-event", EINVAL},
    [ERROR_UNAVAILABLE] = {"unavailable", EOPNOTSUPP},
    [ERROR_DENIED] = {"denied", EPERM},
    [ERROR_KERNEL_DENIED] = {"kernel-denied", EACCES},
    [ERROR_QUOTA] = {"quota", EDQUOT},
    [ERROR_RESOURCES] = {"no-resources", ENOBUFS},
    [ERROR_NO_PROCESS] = {"no-such-process", ESRCH},
    [ERROR_NO_CGROUP] = {"no-such-cgroup", ENOENT},
    [ERROR_NO_WATCH] = {"no-such-watch", ENOENT},
    [ERROR_NO_JOB] = {"no-such-job", ENOENT},
    [ERROR_CONFLICT] = {"conflict", EEXIST},
    [ERROR_NO_LOG] = {"log-unavailable", EIO},
};

int error_format(struct error *error, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof(error->text), format, args);
    va_end(args);
    error->kind = kind;
    return -kinds[kind].number;
}

void error_describe(struct error *error, int r, const char *format, ...)
{
    char what[sizeof(error->text)];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof(what), format, args);
    va_end(args);

    const char *remedy = "";
    if (r == -EMFILE || r == -ENFILE)
        remedy = "; stop a watch, count fewer events, or raise hpcd's limit on open files "
                 "(LimitNOFILE, ulimit -n)";
    else if (r == -ENOMEM)
        remedy = "; stop a watch or give hpcd more memory";
    error_format(error, *remedy ? ERROR_RESOURCES : ERROR_FAILED, "%s: %s%s", what, strerror(-r),
                 remedy);
}

void error_prefix(struct error *error, const char *format, ...)
{
    struct error inner = *error;
    char context[sizeof(error->text)];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof(context), format, args);
    va_end(args);
    error_format(error, inner.kind, "%s: %s", context, inner.text);
}

const char *error_name(enum error_kind kind)
{
    return kinds[kind].name;
}

enum error_kind error_kind_from_name(const char *name)
{
    for (enum error_kind kind = 0; name && kind < ERROR_KINDS; kind++)
        if (streq(kinds[kind].name, name))
            return kind;
    return ERROR_FAILED;
}
