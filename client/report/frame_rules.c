#include "client/report/frame_rules.h"

/* Past either, all are dropped, and come back as they are needed. */
#define SANDBOXES_MAX 48
#define RULES_MAX 100000

struct rule_file {
    struct buffer key; /* its path, build id, inode and reader */
    const char *path, *build_id;
    uint64_t inode;
    uid_t reader;
    struct sandbox sandbox;
    bool failed;
    struct buffer rules; /* by rising start */
};

struct rule_file *frame_rules_file(struct frame_rules *rules, const struct provenance *provenance)
{
    AUTO_BUFFER struct buffer key = {0};
    const char *build_id = provenance->build_id ?: "";
    buffer_add(&key, provenance->path, strlen(provenance->path) + 1);
    buffer_add(&key, build_id, strlen(build_id) + 1);
    buffer_add(&key, OBJECT_KEY(provenance->inode));
    buffer_add(&key, OBJECT_KEY(provenance->reader));
    struct rule_file *file = map_get(&rules->files, key.data, key.size);
    if (file)
        return file;
    file = malloc(sizeof(*file));
    *file = (struct rule_file){
        .key = key,
        .path = key.data,
        .build_id = key.data + strlen(provenance->path) + 1,
        .inode = provenance->inode,
        .reader = provenance->reader,
    };
    key = (struct buffer){0};
    map_put(&rules->files, file->key.data, file->key.size, file);
    return file;
}

static void keep_within_limits(struct frame_rules *rules)
{
    bool stops = rules->n_sandboxes >= SANDBOXES_MAX, forgets = rules->n_rules >= RULES_MAX;
    if (!stops && !forgets)
        return;
    struct rule_file *file;
    MAP_FOREACH(file, &rules->files) {
        if (stops)
            sandbox_stop(&file->sandbox);
        if (forgets)
            buffer_free(&file->rules);
    }
    rules->n_sandboxes *= !stops;
    rules->n_rules *= !forgets;
}

static bool start(struct frame_rules *rules, struct rule_file *file)
{
    struct rule_greeting greeting;
    rules->n_sandboxes++;
    if (sandbox_start(&file->sandbox, frame_rules_serve,
                      streq(file->path, VDSO) ? NULL : file->path, file->reader) < 0 ||
        !sandbox_receive(file->sandbox.fd, &greeting, sizeof(greeting)))
        return false;
    greeting.build_id[sizeof(greeting.build_id) - 1] = '\0';
    return *file->build_id ? streq(file->build_id, greeting.build_id)
                           : file->inode == 0 || file->inode == greeting.inode;
}

static bool ask(struct frame_rules *rules, struct rule_file *file, uint64_t offset,
                struct frame_rule *rule)
{
    file->failed = (file->sandbox.pid == 0 && !start(rules, file)) ||
                   !sandbox_send(file->sandbox.fd, &offset, sizeof(offset)) ||
                   !sandbox_receive(file->sandbox.fd, rule, sizeof(*rule));
    if (file->failed)
        sandbox_stop(&file->sandbox);
    rule->start = offset;
    return !file->failed;
}

const struct frame_rule *frame_rules_find(struct frame_rules *rules, struct rule_file *file,
                                          uint64_t offset)
{
    static const struct frame_rule undescribed = {.kind = FRAME_UNDESCRIBED};
    keep_within_limits(rules);
    struct frame_rule *known = (struct frame_rule *)file->rules.data, rule;
    size_t n = file->rules.size / sizeof(rule), low = 0;
    for (size_t high = n; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (known[middle].start <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low > 0 && (offset == known[low - 1].start || offset < known[low - 1].end))
        return &known[low - 1];
    if (file->failed || !ask(rules, file, offset, &rule))
        return &undescribed;
    buffer_add(&file->rules, &rule, sizeof(rule));
    known = (struct frame_rule *)file->rules.data;
    memmove(known + low + 1, known + low, (n - low) * sizeof(rule));
    known[low] = rule;
    rules->n_rules++;
    return &known[low];
}

static void file_free(void *item)
{
    struct rule_file *file = item;
    sandbox_stop(&file->sandbox);
    buffer_free(&file->rules);
    buffer_free(&file->key);
    free(file);
}

void frame_rules_free(struct frame_rules *rules)
{
    map_free(&rules->files, file_free);
}
