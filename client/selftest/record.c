#include "client/selftest/record.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/stat.h>

#include "client/selftest/judge.h"
#include "pmu/failed.h"
#include "record/ceilings.h"
#include "util/file.h"

/* Many metrics divide by cycles or instructions, which have checks of their own. */
static bool is_divisor(const json_t *input)
{
    return streq(json_get_text(input, "kind"), "hardware") &&
           json_get_u64(input, "type") == PERF_TYPE_HARDWARE &&
           (uint32_t)strtoull(json_get_text(input, "config"), NULL, 0) <=
               PERF_COUNT_HW_INSTRUCTIONS;
}

json_t *record_blamed(const json_t *results)
{
    json_t *blamed = json_array(), *input;
    const json_t *result;
    size_t i, j;
    json_array_foreach(results, i, result) {
        const json_t *inputs = verdict_is(result, FAIL) ? json_object_get(result, "inputs") : NULL;
        json_array_foreach(inputs, j, input) {
            if (json_array_size(inputs) > 1 && is_divisor(input))
                continue;
            json_t *entry = json_copy(input);
            json_object_del(entry, "count");
            json_object_set(entry, "check", json_object_get(result, "check"));
            json_array_append_new(blamed, entry);
        }
    }
    return blamed;
}

/* Whether this run has a verdict on the same code from the check that it failed. */
static bool is_retested(const json_t *entry, const json_t *results)
{
    const json_t *result = json_find(results, "check", json_get_text(entry, "check")), *input;
    if (!verdict_is(result, PASS) && !verdict_is(result, FAIL))
        return false;
    size_t i;
    json_array_foreach(json_object_get(result, "inputs"), i, input)
        if (failed_entries_equal(entry, input))
            return true;
    return false;
}

static json_t *choose_ceilings(const json_t *report, const json_t *earlier, const struct node *node)
{
    struct ceilings old, new;
    bool has_old = ceilings_read(earlier, &old),
         has_new = node->whole && ceilings_read(report, &new);
    if (has_old && has_new && new.at_least &&old.cores == new.cores)
        has_new = old.at_least && new.flops_dp > old.flops_dp;
    return has_new || has_old ? json_object_get(has_new ? report : earlier, "ceilings") : NULL;
}

json_t *record_merge(const json_t *report, const json_t *earlier, const struct node *node)
{
    json_t *record = json_deep_copy(report), *entry;
    size_t i;
    json_array_foreach(json_object_get(earlier, "failed"), i, entry)
        if (!is_retested(entry, json_object_get(report, "checks")))
            json_array_append(json_object_get(record, "failed"), entry);
    json_object_del(record, "ceilings");
    json_object_set(record, "ceilings", choose_ceilings(report, earlier, node));
    return record;
}

int record_write(const json_t *record, struct error *error)
{
    const char *path = selftest_path();
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer name = {0};
    json_add(&text, record);
    buffer_add_text(&text, "\n");
    buffer_printf(&name, "%s.XXXXXX", path);
    char *draft = (char *)buffer_text(&name);
    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
    int r = fd < 0 ? negative_errno() : fd_write(fd, text.data, text.size, NULL);
    if (r == 0 && (fchmod(fd, 0644) < 0 || fsync(fd) < 0 || rename(draft, path) < 0))
        r = negative_errno();
    if (r < 0 && fd >= 0)
        unlink(draft);
    return r < 0 ? error_system(error, r, "cannot keep the results in %s", path) : 0;
}
