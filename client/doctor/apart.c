#include "client/doctor/apart.h"

#include <poll.h>
#include <sys/mman.h>

#include "client/archive/child.h"
#include "util/units.h"

#define RESULT_MAX ((size_t)1 << 20)

struct task {
    apart_work *work;
    const void *context;
    char *result; /* shared */
};

static int perform(const void *context, UNUSED struct child_news *news)
{
    const struct task *task = context;
    json_dumpb(task->work(task->context), task->result, RESULT_MAX - 1, JSON_COMPACT);
    return 0;
}

json_t *run_apart(apart_work *work, const void *context, uint64_t patience_ns, struct error *error)
{
    char *shared =
        mmap(NULL, RESULT_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        error_describe(error, -errno, "cannot start a process");
        return NULL;
    }
    json_t *result = NULL;
    struct child child = {0};
    struct child_news news;
    if (child_start(&child, perform, &(struct task){work, context, shared}, patience_ns, error) ==
        0) {
        while (!child_check(&child, &news))
            poll(&(struct pollfd){.fd = child.fd, .events = POLLIN}, 1,
                 milliseconds_until(child_deadline(&child)));
        result = news.result == 0 ? json_loads(shared, 0, NULL) : NULL;
        error_format(error, ERROR_FAILED, "no answer within %s", label_interval(patience_ns).text);
    }
    child_free(&child);
    munmap(shared, RESULT_MAX);
    return result;
}
