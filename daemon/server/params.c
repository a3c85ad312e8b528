#include "daemon/server/params.h"

#include "record/limits.h"
#include "util/text.h"
#include "util/units.h"

static bool has_type(const json_t *value, enum param_type type)
{
    size_t i;
    const json_t *item;
    switch (type) {
    case PARAM_COUNT:
        return json_is_integer(value) && json_integer_value(value) >= 0;
    case PARAM_BOOL:
        return json_is_boolean(value);
    case PARAM_OBJECT:
        return json_is_object(value);
    case PARAM_STRINGS:
        json_array_foreach(value, i, item)
            if (!json_is_string(item))
                return false;
        return json_is_string(value) || json_array_size(value) > 0;
    default:
        return json_is_string(value);
    }
}

static int check_one(const char *name, const json_t *value, const struct param *known,
                     struct error *error)
{
    static const char *const expected[] = {
        [PARAM_STRING] = "a string",
        [PARAM_COUNT] = "an integer, 0 or more",
        [PARAM_BOOL] = "true or false",
        [PARAM_OBJECT] = "an object",
        [PARAM_STRINGS] = "a string or a non-empty array of strings",
    };
    struct suggestions nearest = {.typed = name};
    for (const struct param *param = known; param->name; param++) {
        if (!streq(param->name, name))
            suggestions_offer(&nearest, param->name);
        else if (json_is_null(value) || has_type(value, param->type))
            return 0;
        else
            return error_set(error, ERROR_PARAMS, "\"%s\" must be %s", name, expected[param->type]);
    }
    return error_set(error, ERROR_PARAMS, "unknown parameter \"%.80s\"%s", name,
                     suggestions_advice(&nearest, "; leave it out"));
}

int params_check(json_t *params, const struct param *known, struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach(params, name, value) {
        int r = check_one(name, value, known, error);
        if (r < 0)
            return r;
    }
    for (const struct param *param = known; param->name; param++) {
        if (json_is_null(json_object_get(params, param->name)))
            json_object_del(params, param->name);
        if (param->required && !json_object_get(params, param->name))
            return error_set(error, ERROR_PARAMS, "the parameter \"%s\" is missing", param->name);
    }
    return 0;
}

static int read_cpus(const char *text, const struct cpuset *online, struct counting *counting,
                     struct error *error)
{
    if (cpuset_parse(text, &counting->cpus) < 0 || cpuset_count(&counting->cpus) == 0)
        return error_set(error, ERROR_PARAMS,
                         "'%.80s' is not a list of CPUs below %d; write it like 0-3,8", text,
                         CPUS_MAX);
    CPUSET_FOREACH(cpu, &counting->cpus) {
        if (cpuset_has(online, cpu))
            continue;
        AUTO_BUFFER struct buffer list = {0};
        cpuset_format(online, &list);
        return error_set(error, ERROR_PARAMS, "CPU %d is not online; choose among %s", cpu,
                         buffer_text(&list));
    }
    counting->options.cpus = &counting->cpus;
    return 0;
}

int params_counting(const json_t *params, const char *events, const struct cpuset *online,
                    struct counting *counting, struct error *error)
{
    const json_t *given = json_object_get(params, "events"), *item;
    size_t i;
    if (!json_is_array(given))
        buffer_add_text(&counting->events, given ? json_string_value(given) : events);
    json_array_foreach(given, i, item)
        buffer_printf(&counting->events, "%s%s", i > 0 ? "," : "", json_string_value(item));

    const char *mode = json_get_string(params, "mode");
    if (mode && event_mode_parse(mode, &counting->mode) < 0)
        return error_set(error, ERROR_PARAMS, "the mode must be user, kernel or all");

    struct watch_options *options = &counting->options;
    options->interval_given = json_object_get(params, "interval_ns");
    if (options->interval_given)
        options->interval_ns = json_get_u64(params, "interval_ns");
    bool fast = json_object_get(params, "pid") || json_get_bool(params, "system");
    uint64_t least = fast ? FAST_INTERVAL_MIN_NS : INTERVAL_MIN_NS;
    if (options->interval_ns > INTERVAL_MAX_NS ||
        (options->interval_ns > 0 && options->interval_ns < least))
        return error_set(error, ERROR_PARAMS,
                         "the interval must be between %s and %s, or 0 for one reading at the end",
                         label_interval(least).text, label_interval(INTERVAL_MAX_NS).text);
    if (json_object_get(params, "per_cpu"))
        options->per_cpu = json_get_bool(params, "per_cpu");
    options->per_socket = json_get_bool(params, "per_socket");
    options->steps = json_get_bool(params, "per_step");
    if (options->per_cpu && options->per_socket)
        return error_set(error, ERROR_PARAMS, "rows are by CPU or by socket; ask for one of them");
    const char *cpus = json_get_string(params, "cpus");
    return cpus ? read_cpus(cpus, online, counting, error) : 0;
}
