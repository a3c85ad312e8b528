#include "daemon/base/journal.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "util/clock.h"
#include "util/text.h"

#define MESSAGES_MAX 100 /* of one format, in a period */
#define PERIOD_NS (60 * NS_PER_S)
#define FORMATS_MAX 128 /* far more than there are; any beyond share the last place */

struct rate {
    const char *format;
    uint64_t since_ns;
    uint64_t n;
};

/* Returns the message's number in its period, from 1. The first of a period also learns how many of
 * the one before were left out. */
static uint64_t count_message(const char *format, uint64_t *left_out)
{
    static struct rate rates[FORMATS_MAX];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    struct rate *own = rates;
    while (own->format && own->format != format && own < rates + FORMATS_MAX - 1)
        own++;
    uint64_t now = monotonic_ns();
    *left_out = 0;
    if (!own->format || now - own->since_ns >= PERIOD_NS) {
        *left_out = own->n - MIN(own->n, MESSAGES_MAX);
        *own = (struct rate){format, now, 0};
    }
    uint64_t number = ++own->n;
    pthread_mutex_unlock(&lock);
    return number;
}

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
    uint64_t left_out, number = count_message(format, &left_out);
    if (number > MESSAGES_MAX)
        return;
    char raw[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof(raw), format, args);
    va_end(args);

    AUTO_BUFFER struct buffer text = {0};
    text_add_printable(&text, raw);
    if (left_out > 0)
        buffer_printf(&text, " (%ju earlier messages like this were left out)",
                      (uintmax_t)left_out);
    if (number == MESSAGES_MAX)
        buffer_add_text(&text, " (more messages like this are left out for up to a minute)");
    if (stderr_is_journal() &&
        sd_journal_send("MESSAGE=%s", buffer_text(&text), "PRIORITY=%d", priority,
                        "SYSLOG_IDENTIFIER=hpcd", field ? "%s" : NULL, field, NULL) >= 0)
        return;
    fprintf(stderr, "hpcd: %s\n", buffer_text(&text));
}
