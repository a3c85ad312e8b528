/* A summary's `memory`: whose the limit is, and whether the need was still growing at the end. For
 * that it keeps the whole course in a few points, whose spacing doubles as time passes. */
#include <sys/sysinfo.h>

#include "daemon/collect/memory.h"
#include "util/clock.h"
#include "util/json_write.h"

#define FIRST_STEP_NS (100 * NS_PER_MS)
#define STRETCH_POINTS_MIN 5
#define QUARTERS 4

static const char *const origins[] = {
    [LIMIT_ALLOCATION] = "allocation", [LIMIT_CGROUP] = "cgroup", [LIMIT_ABOVE] = "above"};

bool memory_facts_follow(struct memory_facts *facts, const struct look_target *target)
{
    if (facts->id != 0 && facts->id != target->id)
        return false;
    if (facts->id == 0)
        facts->limit.first_ns = facts->limit.due_ns = 0;
    facts->id = target->gone ? 0 : target->id;
    facts->any = true;
    return true;
}

/* Returns false if there is no room for it. */
static bool place(struct memory_facts *facts, struct memory_point point)
{
    struct memory_point *end = facts->points + facts->n;
    if (facts->n > 0 && end[-1].ns / facts->step_ns >= point.ns / facts->step_ns)
        end[-1] = (struct memory_point){MAX(end[-1].ns, point.ns), MAX(end[-1].bytes, point.bytes)};
    else if (facts->n < MEMORY_POINTS_MAX)
        facts->points[facts->n++] = point;
    else
        return false;
    return true;
}

void memory_facts_add(struct memory_facts *facts, uint64_t now_ns, uint64_t needed_bytes)
{
    facts->origin_ns = facts->origin_ns ?: now_ns;
    facts->step_ns = facts->step_ns ?: FIRST_STEP_NS;
    while (!place(facts, (struct memory_point){excess(now_ns, facts->origin_ns), needed_bytes})) {
        facts->step_ns *= 2;
        facts->n = 0;
        for (size_t i = 0; i < MEMORY_POINTS_MAX; i++)
            place(facts, facts->points[i]);
    }
}

/* On the line through the points, of which there is one at or after that time. */
static double bytes_at(const struct memory_point *points, uint64_t ns)
{
    while (points[1].ns < ns)
        points++;
    return (double)points[0].bytes + ((double)points[1].bytes - (double)points[0].bytes) *
                                         (double)(ns - points[0].ns) /
                                         (double)(points[1].ns - points[0].ns);
}

/* It grew in every quarter, and up to its very end. A first quarter that is much steeper than the
 * rest has the program's start in it, and would make the rate too high. */
static bool grows_steadily(const struct memory_point *first, const struct memory_point *last)
{
    if (!clearly_exceeds(last->bytes, first->bytes) || last->bytes <= last[-1].bytes)
        return false;
    double mean = (double)(last->bytes - first->bytes) / QUARTERS, before = (double)first->bytes;
    for (uint64_t quarter = 1; quarter <= QUARTERS; quarter++) {
        double bytes = bytes_at(first, first->ns + (last->ns - first->ns) / QUARTERS * quarter);
        if (bytes - before < mean * 0.6 || (quarter == 1 && bytes - before > mean * 1.25))
            return false;
        before = bytes;
    }
    return before - bytes_at(first, last->ns - (last->ns - first->ns) / QUARTERS / 3) >= mean / 10;
}

static void write_growth(const struct memory_facts *facts, struct buffer *out)
{
    if (facts->n < STRETCH_POINTS_MIN) {
        json_write_raw(out, "growth", "null");
        return;
    }
    /* A job lets go of its memory as it ends, and the end may span two steps. */
    const struct memory_point *last = &facts->points[facts->n - 1], *first = facts->points;
    if (last[-1].bytes < last[-2].bytes / 2 && last->bytes < last[-2].bytes / 2)
        last -= 2;
    else if (last->bytes < last[-1].bytes / 2)
        last--;
    /* A step that has just begun may not have had its highest yet. */
    if (last->bytes <= last[-1].bytes && last->ns - last[-1].ns < facts->step_ns / 2)
        last--;
    while (last - first >= STRETCH_POINTS_MIN - 1 && !grows_steadily(first, last))
        first++;
    first = last - first >= STRETCH_POINTS_MIN - 1 ? first : last;
    json_write_open(out, "growth", '{');
    json_write_u64(out, "span_ns", last->ns - first->ns);
    json_write_u64(out, "from_bytes", first->bytes);
    json_write_u64(out, "to_bytes", last->bytes);
    json_write_close(out, '}');
}

void memory_facts_conclude(const struct memory_facts *facts, struct buffer *out)
{
    struct sysinfo node = {0};
    sysinfo(&node);
    json_write_u64(out, "node_bytes", (uint64_t)node.totalram * node.mem_unit);
    json_write_text(out, "limit_from", origins[facts->limit.origin]);
    if (facts->limit.replaced && facts->limit.bytes > 0)
        json_write_u64(out, "limit_bytes", facts->limit.bytes);
    write_growth(facts, out);
}

void memory_facts_save(const struct memory_facts *facts, struct buffer *out)
{
    json_write_u64(out, "id", facts->id);
    json_write_u64(out, "limit_bytes", facts->limit.bytes);
    json_write_text(out, "limit_from", origins[facts->limit.origin]);
    json_write_bool(out, "limit_replaced", facts->limit.replaced);
    json_write_u64(out, "above_ooms", facts->limit.above_ooms);
    json_write_u64(out, "origin_ns", facts->origin_ns);
    json_write_u64(out, "step_ns", facts->step_ns);
    json_write_open(out, "points", '[');
    for (size_t i = 0; i < facts->n; i++) {
        json_write_u64(out, NULL, facts->points[i].ns);
        json_write_u64(out, NULL, facts->points[i].bytes);
    }
    json_write_close(out, ']');
}

void memory_facts_restore(struct memory_facts *facts, const json_t *saved)
{
    *facts = (struct memory_facts){
        .id = json_get_u64(saved, "id"),
        .any = json_object_get(saved, "id"),
        .limit = {json_get_u64(saved, "limit_bytes"),
                  .replaced = json_get_bool(saved, "limit_replaced"),
                  .above_ooms = json_get_u64(saved, "above_ooms")},
        .origin_ns = json_get_u64(saved, "origin_ns"),
        .step_ns = MAX(json_get_u64(saved, "step_ns"), FIRST_STEP_NS),
    };
    for (size_t i = LIMIT_ALLOCATION; i < ARRAY_SIZE(origins); i++)
        if (streq(json_get_text(saved, "limit_from"), origins[i]))
            facts->limit.origin = facts->limit.given = i;
    const json_t *points = json_object_get(saved, "points");
    for (size_t i = 0; i + 1 < json_array_size(points); i += 2)
        if (json_at(points, i) >= 0 && json_at(points, i + 1) >= 0)
            place(facts, (struct memory_point){(uint64_t)json_at(points, i),
                                               (uint64_t)json_at(points, i + 1)});
}
