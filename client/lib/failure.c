#include "client/lib/failure.h"

#include <stdarg.h>
#include <stdio.h>

#include "client/lib/hpcd.h"

static __thread struct error latest;

const char *hpcd_last_error(void)
{
    return latest.text;
}

int failure_set(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(latest.text, sizeof(latest.text), format, arguments);
    va_end(arguments);
    return code;
}

int failure_take(int code, const struct error *error)
{
    latest = *error;
    return code;
}
