#include "daemon/stacks/copy.h"

#define WORD_SIZE_MAX sizeof("ffffffffffffffff")

#if defined(__x86_64__)
/* All but the flags and segments. */
#define REGISTER_MASK 0xff01ff

/* Where a register is among the kernel's. */
static size_t position_of(size_t number)
{
    static const uint8_t first[] = {0, 3, 2, 1, 4, 5, 6, 7};
    return number < ARRAY_SIZE(first) ? first[number] : number == REGISTER_PC ? 8 : number + 1;
}
#else
#define REGISTER_MASK (((uint64_t)1 << REGISTERS) - 1)

static size_t position_of(size_t number)
{
    return number;
}
#endif

void copy_request(struct perf_event_attr *attr, size_t size)
{
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->sample_regs_user = REGISTER_MASK;
    attr->sample_stack_user = (uint32_t)size;
}

void copy_request_address(struct perf_event_attr *attr)
{
    attr->sample_type |= PERF_SAMPLE_REGS_INTR;
    attr->sample_regs_intr = UINT64_C(1) << position_of(REGISTER_PC);
}

static inline char *put_word(char *out, uint64_t word)
{
    if (may_be_address(word))
        for (int shift = (63 - __builtin_clzll(word)) / 4 * 4; shift >= 0; shift -= 4)
            *out++ = "0123456789abcdef"[word >> shift & 15];
    *out++ = ',';
    return out;
}

/* The ABI, the registers, the room for the stack, that room, and how much of it was filled. The
 * rest of the room holds whatever the ring held before. */
void copy_encode(struct buffer *out, const uint64_t *word, const uint64_t *end)
{
    if (end - word < REGISTERS + 3 || *word != PERF_SAMPLE_REGS_ABI_64)
        return;
    const uint64_t *registers = word + 1, *stack = registers + REGISTERS + 1;
    size_t room = stack[-1] / sizeof(*stack);
    if (room >= (size_t)(end - stack))
        return;
    size_t n = MIN(stack[room] / sizeof(*stack), room);
    while (n > 0 && !may_be_address(stack[n - 1]))
        n--;
    buffer_add_text(out, ",\"copy\":\"");
    char *text = buffer_reserve(out, (REGISTERS + n) * WORD_SIZE_MAX + 1);
    for (size_t i = 0; i < REGISTERS; i++)
        text = put_word(text, registers[position_of(i)]);
    for (size_t i = 0; i < n; i++)
        text = put_word(text, stack[i]);
    *text++ = '"';
    out->size = (size_t)(text - out->data);
}
