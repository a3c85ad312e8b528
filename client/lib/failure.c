#include "client/lib/failure.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/lib/hpcd.h"

static __thread struct error latest;

const char *hpcd_last_error(void)
{
    return latest.text;
}

const char *hpcd_last_error_name(void)
{
    return error_name(latest.kind);
}

int failure_set(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(latest.text, sizeof(latest.text), format, arguments);
    va_end(arguments);
    latest.kind = is_shortage(code) ? ERROR_RESOURCES
                  : code == -EINVAL ? ERROR_PARAMS
                                    : ERROR_FAILED;
    return code;
}

int failure_take(int code, const struct error *error)
{
    /* The usual remedy is for a daemon that has run out. */
    if (is_shortage(code))
        return failure_set(code, "%.*s%s", (int)strcspn(error->text, ";"), error->text,
                           code == -ENOMEM ? "" : "; close some files, or raise ulimit -n");
    latest = *error;
    return code;
}

int failure_memory(void)
{
    return failure_set(-ENOMEM, "the program is out of memory");
}

int failure_give(int code, struct error *error)
{
    if (code < 0)
        *error = latest;
    return code;
}
