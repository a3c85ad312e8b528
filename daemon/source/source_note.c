#include "daemon/source/source_note.h"

#include "daemon/source/scheduler.h"
#include "util/json_write.h"

#define SOURCE_NOTE_FORMAT 2

void source_note_write_part(const struct part *part, struct buffer *note)
{
    json_write_open(note, "counters", '[');
    /* Codes are text, because JSON readers stop at 63 bits. */
    for (const struct event_code *code = part->counters; code < part->counters + part->n_counters;
         code++) {
        json_write_open(note, NULL, '[');
        buffer_printf(note, "%u,%u,%u,\"%jx\",\"%jx\",\"%jx\"", code->type, code->breakpoint_type,
                      code->mode, (uintmax_t)code->config, (uintmax_t)code->config1,
                      (uintmax_t)code->config2);
        json_write_close(note, ']');
    }
    json_write_close(note, ']');
    json_write_open(note, "copies", '[');
    for (size_t i = 0; i < part->n_counters; i++)
        json_write_u64(note, NULL, part->counters[i].copy);
    json_write_close(note, ']');
    json_write_open(note, "sides", '[');
    for (size_t i = 0; i < part->n_counters; i++)
        json_write_u64(note, NULL, part->counters[i].side);
    json_write_close(note, ']');
    json_write_open(note, "groups", '[');
    for (size_t i = 0; i < part->n_groups; i++)
        json_write_value(note, NULL,
                         json_pack("[i, i]", (int)part->groups[i].n, part->groups[i].kind));
    json_write_close(note, ']');
    json_write_u64(note, "core", part->core);
    json_write_open(note, "boxes", '[');
    for (size_t i = 0; i < part->boxes.n; i++)
        json_write_text(note, NULL, part->boxes.items[i].name);
    json_write_close(note, ']');
    if (part->cpus)
        json_write_cpuset(note, "cpus", part->cpus);
}

struct fdstore_entry source_note_write(const struct source *source)
{
    struct fdstore_entry entry = {.name = source->name};
    struct buffer *note = &entry.note;
    const struct part *part = source->part;
    json_write_open(note, NULL, '{');
    json_write_u64(note, "source", SOURCE_NOTE_FORMAT);
    json_write_value(note, "scope", scope_save(source->scope));
    json_write_value(note, "user", user_save(&source->user));
    json_write_bool(note, "follows_tasks", source->follows_tasks);
    json_write_bool(note, "exclusive", source->exclusive);
    json_write_value(note, "flaws", flaws_describe(source->flaws));
    source_note_write_part(part, note);
    json_write_open(note, "rows", '[');
    for (size_t i = 0; i < source->n_rows; i++) {
        const struct source_row *row = &source->rows[i];
        json_write_value(
            note, NULL, json_pack("[i, i, i, i]", row->cpu, row->tid, !row->closed, (int)row->box));
        if (!row->closed)
            buffer_add(&entry.fds, &source->fds[i * part->n_counters],
                       part->n_counters * sizeof(int));
    }
    json_write_close(note, ']');
    json_write_close(note, '}');
    return entry;
}

static uint64_t hex_at(const json_t *array, size_t index)
{
    return strtoull(json_string_value(json_array_get(array, index)) ?: "0", NULL, 16);
}

static int read_part(struct part *part, const json_t *note)
{
    const json_t *counters = json_object_get(note, "counters");
    const json_t *groups = json_object_get(note, "groups"), *item;
    part->counters = array_new(json_array_size(counters), sizeof(*part->counters));
    part->groups = array_new(json_array_size(groups), sizeof(*part->groups));
    const json_t *boxes = json_object_get(note, "boxes");
    part->boxes.items = array_new(json_array_size(boxes), sizeof(struct pmu));
    json_array_foreach(boxes, part->boxes.n, item)
        memccpy(part->boxes.items[part->boxes.n].name, json_string_value(item) ?: "", '\0',
                PMU_NAME_MAX);
    struct cpuset cpus;
    if (cpuset_parse(json_get_text(note, "cpus"), &cpus) < 0)
        return -EBADMSG;
    cpuset_assign(&part->cpus, json_get_string(note, "cpus") ? &cpus : NULL);
    part->core = json_get_u64(note, "core") % CORE_PMUS_MAX;
    json_array_foreach(counters, part->n_counters, item)
        part->counters[part->n_counters] = (struct event_code){
            .type = (uint32_t)json_at(item, 0),
            .breakpoint_type = (uint32_t)json_at(item, 1),
            .mode = (enum event_mode)json_at(item, 2),
            .side = (enum event_side)json_at(json_object_get(note, "sides"), part->n_counters),
            .config = hex_at(item, 3),
            .config1 = hex_at(item, 4),
            .config2 = hex_at(item, 5),
            .copy = (unsigned)json_at(json_object_get(note, "copies"), part->n_counters),
        };
    size_t first = 0;
    json_array_foreach(groups, part->n_groups, item) {
        part->groups[part->n_groups] =
            (struct part_group){first, (size_t)json_at(item, 0), (enum group_kind)json_at(item, 1)};
        first += (size_t)json_at(item, 0);
    }
    return first > 0 && first <= COUNTERS_OF_PART_MAX && first == part->n_counters ? 0 : -EBADMSG;
}

int source_note_read_cached_plan(const json_t *note, const struct machine *machine,
                                 struct cached_plan **result)
{
    struct cached_plan *cached_plan = malloc(sizeof(*cached_plan));
    *cached_plan = (struct cached_plan){.key.text = strdup(""), .references = 1};
    struct plan *plan = &cached_plan->plan;
    plan->parts = calloc(1, sizeof(*plan->parts));
    struct part *part = &plan->parts[plan->n_parts++];
    int r = read_part(part, note);
    for (size_t i = 0; r == 0 && i < part->n_counters; i++)
        if (part->groups[part_group_of(part, i)].kind == GROUP_CORE)
            core_measure_code(&machine->cores[part->core], &part->counters[i]);
    if (r < 0)
        cached_plan_unref(cached_plan);
    else
        *result = cached_plan;
    return r;
}

static int read_rows(struct source *source, const json_t *rows, int *fds, size_t n_fds)
{
    size_t width = source->part->n_counters, used = 0, i;
    source_reserve(source, json_array_size(rows));
    const json_t *item;
    json_array_foreach(rows, i, item) {
        bool open = json_at(item, 2);
        size_t box = (size_t)json_at(item, 3);
        if (used + open * width > n_fds || box >= MAX(source->part->boxes.n, 1))
            return -EBADMSG;
        for (size_t c = 0; c < width; c++)
            source->fds[i * width + c] = open ? fd_take(&fds[used++]) : -1;
        for (size_t g = 0; source->mux_states && g < source->part->n_groups; g++)
            *source_mux_state(source, i, g) = mux_state_initial(
                source->part->groups[g].kind == GROUP_OTHER ? MUX_ON : MUX_UNKNOWN);
        source->rows[source->n_rows++] = (struct source_row){
            .cpu = (int)json_at(item, 0),
            .tid = (pid_t)json_at(item, 1),
            .box = (unsigned)box,
            .id = (uint32_t)i,
            .ended = !open,
            .closed = !open,
            .unread = true,
        };
    }
    return used == n_fds ? 0 : -EBADMSG;
}

int source_note_read(struct source *source, struct scopes *scopes, const json_t *note, int *fds,
                     size_t n_fds)
{
    /* Version 0.1 kept one more descriptor, before the counters. */
    bool extra = json_get_bool(note, "sentinel");
    if (json_get_u64(note, "source") != SOURCE_NOTE_FORMAT || n_fds < extra)
        return -EBADMSG;
    source->user = user_restore(json_object_get(note, "user"));
    source->follows_tasks = json_get_bool(note, "follows_tasks");
    source->exclusive = json_get_bool(note, "exclusive");
    source->flaws = flaws_restore(json_object_get(note, "flaws"));
    source->scope = scope_restore(scopes, json_object_get(note, "scope"), true);
    int r = source->scope ? source_note_read_cached_plan(
                                note, &source->scheduler->plan_cache.machine, &source->cached_plan)
                          : -EBADMSG;
    if (r == 0)
        source->part = source->cached_plan->plan.parts;
    return r ?: read_rows(source, json_object_get(note, "rows"), fds + extra, n_fds - extra);
}
