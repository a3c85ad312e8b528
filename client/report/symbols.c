#include "client/report/symbols.h"

#include <dlfcn.h>

#include "util/file.h"

/* The demangler recurses, and its output can be exponential in a name's length. */
#define MANGLED_MAX 1024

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
    size_t length = strcspn(name, "@");
    struct symbol symbol = {
        start, size, symbols->names.size, rank + 4 * (unsigned)strspn(name, "_"), false, NULL};
    if (length == 0 || !buffer_reserve(&symbols->names, length + 1))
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

/* Wherever a C++ program runs, so does its library, and nothing else here needs it. */
static char *demangle(const char *name)
{
    if (!skip_prefix(name, "_Z") || strlen(name) > MANGLED_MAX)
        return NULL;
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NODELETE);
    if (!library)
        return NULL;
    char *(*function)(const char *, char *, size_t *, int *) = dlsym(library, "__cxa_demangle");
    char *result = function ? function(name, NULL, NULL, &(int){0}) : NULL;
    dlclose(library);
    return result;
}

const char *symbols_find(struct symbols *symbols, uint64_t place)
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
        symbol->demangled = demangle(name);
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
