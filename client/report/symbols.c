#include "client/report/symbols.h"

#include <dlfcn.h>

#include "util/file.h"

/* The demangler recurses, and its output can be exponential in a name's length. */
#define MANGLED_MAX 1024
#define DEMANGLED_MAX ((size_t)1 << 20)

struct symbol {
    uint64_t start, size;
    size_t name; /* where it is among the names */
    unsigned rank;
    bool tried;
    char *demangled;
};

static struct symbol *entries_of(const struct symbols *symbols, size_t *n)
{
    *n = symbols->entries.size / sizeof(struct symbol);
    return (struct symbol *)symbols->entries.data;
}

void symbols_add(struct symbols *symbols, uint64_t start, uint64_t size, unsigned rank,
                 const char *name)
{
    /* Without its version, as in memcpy@@GLIBC_2.14. Of aliases, "read" is better than "__read". */
    size_t length = strchr(name, '/') ? strlen(name) : strcspn(name, "@");
    struct symbol symbol = {
        start, size, symbols->names.size, rank + 4 * (unsigned)strspn(name, "_"), false, NULL};
    if (length == 0)
        return;
    buffer_add(&symbols->names, name, length);
    buffer_add(&symbols->names, "", 1);
    buffer_add(&symbols->entries, &symbol, sizeof(symbol));
}

static int compare(const void *left, const void *right)
{
    const struct symbol *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (int)a->rank - (int)b->rank ?: (a->name > b->name) - (a->name < b->name);
}

void symbols_sort(struct symbols *symbols)
{
    size_t n, kept = 0;
    struct symbol *entries = entries_of(symbols, &n);
    if (n > 0)
        qsort(entries, n, sizeof(*entries), compare);
    for (size_t i = 0; i < n; i++)
        if (kept == 0 || entries[i].start != entries[kept - 1].start)
            entries[kept++] = entries[i];
    symbols->entries.size = kept * sizeof(*entries);
}

static bool send_block(int socket, const char *data, size_t size)
{
    return sandbox_send(socket, &size, sizeof(size)) && sandbox_send(socket, data, size);
}

/* A NUL follows it. */
static bool receive_block(int socket, size_t limit, struct buffer *out)
{
    size_t size;
    buffer_clear(out);
    char *data = sandbox_receive(socket, &size, sizeof(size)) && size <= limit
                     ? buffer_reserve(out, size + 1)
                     : NULL;
    if (!data || !sandbox_receive(socket, data, size))
        return false;
    data[size] = '\0';
    out->size = size;
    return true;
}

bool symbols_send(const struct symbols *symbols, int socket)
{
    return sandbox_send(socket, symbols->build_id, sizeof(symbols->build_id)) &&
           send_block(socket, symbols->names.data, symbols->names.size) &&
           send_block(socket, symbols->entries.data, symbols->entries.size);
}

bool symbols_receive(struct symbols *symbols, int socket)
{
    bool whole = sandbox_receive(socket, symbols->build_id, sizeof(symbols->build_id)) &&
                 receive_block(socket, SYMBOLS_BYTES_MAX, &symbols->names) &&
                 receive_block(socket, SYMBOLS_BYTES_MAX, &symbols->entries);
    symbols->build_id[sizeof(symbols->build_id) - 1] = '\0';
    size_t n;
    struct symbol *entries = entries_of(symbols, &n);
    for (struct symbol *entry = entries; entry < entries + n; entry++) {
        entry->name = MIN(entry->name, symbols->names.size);
        entry->tried = false;
        entry->demangled = NULL;
    }
    return whole;
}

/* Wherever a C++ program runs, so does its library, and nothing else here needs it. */
static void serve_names(int socket, UNUSED int file, UNUSED const char *path)
{
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    char *(*function)(const char *, char *, size_t *, int *) =
        library ? dlsym(library, "__cxa_demangle") : NULL;
    AUTO_BUFFER struct buffer name = {0};
    while (function && receive_block(socket, MANGLED_MAX, &name)) {
        AUTO_FREE char *result = function(name.data, NULL, NULL, &(int){0});
        send_block(socket, result, result ? strnlen(result, DEMANGLED_MAX) : 0);
    }
}

static char *demangle(struct demangler *demangler, const char *name)
{
    struct sandbox *sandbox = &demangler->sandbox;
    if (!skip_prefix(name, "_Z") || strlen(name) > MANGLED_MAX)
        return NULL;
    if (!demangler->started)
        sandbox_start(sandbox, serve_names, NULL, SANDBOX_NOBODY);
    demangler->started = true;
    AUTO_BUFFER struct buffer result = {0};
    if (sandbox->pid == 0 || !send_block(sandbox->fd, name, strlen(name)) ||
        !receive_block(sandbox->fd, DEMANGLED_MAX, &result))
        sandbox_stop(sandbox);
    return result.size > 0 ? strdup(result.data) : NULL;
}

const char *symbols_find(struct symbols *symbols, uint64_t place, struct demangler *demangler)
{
    size_t low = 0, high;
    struct symbol *entries = entries_of(symbols, &high);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (entries[middle].start <= place)
            low = middle + 1;
        else
            high = middle;
    }
    struct symbol *symbol = low > 0 ? &entries[low - 1] : NULL;
    if (!symbol || (symbol->size > 0 && place - symbol->start >= symbol->size))
        return NULL;
    const char *name = symbols->names.data + symbol->name;
    if (!symbol->tried)
        symbol->demangled = demangle(demangler, name);
    symbol->tried = true;
    return symbol->demangled ?: name;
}

void symbols_free(struct symbols *symbols)
{
    size_t n;
    struct symbol *entries = entries_of(symbols, &n);
    for (size_t i = 0; i < n; i++)
        free(entries[i].demangled);
    buffer_free(&symbols->entries);
    buffer_free(&symbols->names);
}

void build_id_spell(char text[BUILD_ID_TEXT_SIZE], const unsigned char *id, size_t size)
{
    for (size_t i = 0; i < size && 2 * i + 2 < BUILD_ID_TEXT_SIZE; i++)
        snprintf(text + 2 * i, 3, "%02x", id[i]);
}

/* "ADDRESS SIZE NAME" */
void symbols_read_perf_map(struct symbols *symbols, int fd)
{
    AUTO_FILE FILE *file = fdopen(fd, "r");
    char line[4096];
    while (file && symbols->names.size < SYMBOLS_BYTES_MAX / 8 && fgets(line, sizeof(line), file)) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16), size = strtoull(rest, &rest, 16);
        rest[strcspn(rest, "\n")] = '\0';
        if (size > 0 && *rest == ' ')
            symbols_add(symbols, address, size, 0, rest + 1);
    }
    symbols_sort(symbols);
}

/* "ADDRESS TYPE NAME\t[MODULE]" */
void symbols_read_kernel(struct symbols *symbols)
{
    AUTO_FILE FILE *file = fopen("/proc/kallsyms", "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    while (file && getline(&line, &capacity, file) > 0) {
        char *rest;
        uint64_t address = strtoull(line, &rest, 16);
        rest[strcspn(rest, "\t\n")] = '\0';
        if (address > 0 && strlen(rest) > 3 && strchr("TtWw", rest[1]))
            symbols_add(symbols, address, 0, rest[1] != 'T', rest + 3);
    }
    symbols_sort(symbols);
}
