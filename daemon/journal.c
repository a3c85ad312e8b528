#include "daemon/journal.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "util/text.h"

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    char ours[48];
    snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return streq(stream, ours);
}

void journal_write(int priority, const char *field, const char *format, ...)
{
    char raw[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof(raw), format, args);
    va_end(args);

    AUTO_BUFFER struct buffer text = {0};
    text_add_printable(&text, raw);
    if (stderr_is_journal() &&
        sd_journal_send("MESSAGE=%s", buffer_text(&text), "PRIORITY=%d", priority,
                        "SYSLOG_IDENTIFIER=hpcd", field ? "%s" : NULL, field, NULL) >= 0)
        return;
    fprintf(stderr, "hpcd: %s\n", buffer_text(&text));
}
