#include "daemon/base/dense.h"

#include "util/macro.h"

#define LINE_SIZE ((size_t)64)
#define CHUNK_SIZE ((size_t)64 << 10)
#define LINES_MAX 16
/* The sanitizer can check only what comes from malloc(). */
#ifdef __SANITIZE_ADDRESS__
#define POOLED false
#else
#define POOLED true
#endif

/* It comes just before its object, in the last line of the object before. */
struct head {
    union {
        size_t n_lines;    /* or 0 for an object that is from malloc() */
        struct head *next; /* while it is free */
    };
    char object[];
};

static struct {
    char *rest; /* of the latest chunk */
    size_t left;
    struct head *free[LINES_MAX + 1]; /* by their number of lines */
} pool;

static struct head *take_lines(size_t n_lines)
{
    struct head *head = pool.free[n_lines];
    if (head) {
        pool.free[n_lines] = head->next;
        return head;
    }
    if (pool.left < n_lines * LINE_SIZE) {
        char *chunk = malloc(CHUNK_SIZE + LINE_SIZE);
        pool.rest = chunk + -((uintptr_t)chunk + sizeof(*head)) % LINE_SIZE;
        pool.left = CHUNK_SIZE;
    }
    head = (struct head *)pool.rest;
    pool.rest += n_lines * LINE_SIZE;
    pool.left -= n_lines * LINE_SIZE;
    return head;
}

void *dense_alloc(size_t size)
{
    size_t n_lines = (sizeof(struct head) + size + LINE_SIZE - 1) / LINE_SIZE;
    bool pooled = POOLED && n_lines <= LINES_MAX;
    struct head *head = pooled ? take_lines(n_lines) : malloc(sizeof(*head) + size);
    head->n_lines = pooled ? n_lines : 0;
    return memset(head->object, 0, size);
}

void dense_free(void *object)
{
    if (!object)
        return;
    struct head *head = (struct head *)object - 1;
    size_t n_lines = head->n_lines;
    if (n_lines == 0) {
        free(head);
        return;
    }
    head->next = pool.free[n_lines];
    pool.free[n_lines] = head;
}
