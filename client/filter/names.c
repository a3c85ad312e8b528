#include "client/filter/names.h"

/* The kernel's PID_MAX_LIMIT. */
#define TIDS (UINT64_C(1) << 22)
#define PAGE_TIDS 8192
#define PAGES (TIDS / PAGE_TIDS)

unsigned names_get(const struct names *names, uint64_t tid)
{
    const uint8_t *page = names->pages && tid < TIDS ? names->pages[tid / PAGE_TIDS] : NULL;
    return page ? page[tid % PAGE_TIDS / 2] >> (tid % 2 * 4) & 0xf : 0;
}

void names_set(struct names *names, uint64_t tid, unsigned bits)
{
    unsigned change = names_get(names, tid) ^ bits;
    if (tid >= TIDS || change == 0)
        return;
    names->pages = names->pages ?: calloc(PAGES, sizeof(*names->pages));
    uint8_t **page = &names->pages[tid / PAGE_TIDS];
    *page = *page ?: calloc(PAGE_TIDS / 2, 1);
    (*page)[tid % PAGE_TIDS / 2] ^= (uint8_t)(change << (tid % 2 * 4));
}

void names_free(struct names *names)
{
    for (size_t i = 0; names->pages && i < PAGES; i++)
        free(names->pages[i]);
    free(TAKE(names->pages));
}
