/* A thread's registers and the top of its stack, from which hpcctl finds its callers.
 *
 * A stack record's `copy` has them as hexadecimal words, with a comma after each: the registers by
 * their DWARF numbers, and then the memory from the stack pointer up. A word that cannot be an
 * address is left empty, since no caller is found by it. */
#pragma once

#include "util/macro.h"

#if defined(__x86_64__)
enum {
    REGISTER_FP = 6,
    REGISTER_SP = 7,
    REGISTER_RETURN = 16,
    REGISTER_PC = 16,
    REGISTERS
};
/* Without these bits, a return address is plain. */
#define ADDRESS_SIGNATURE 0
#else
enum {
    REGISTER_FP = 29,
    REGISTER_RETURN = 30,
    REGISTER_SP = 31,
    REGISTER_PC = 32,
    REGISTERS
};
#define ADDRESS_SIGNATURE ((uint64_t)0x7f << 48)
#endif

#define STACK_COPY_MAX ((size_t)32 << 10)

struct stack_copy {
    uint64_t registers[REGISTERS];
    const uint64_t *words;
    size_t n_words;
};

static inline bool may_be_address(uint64_t word)
{
    return (word & ~ADDRESS_SIGNATURE) - 0x10000 < (uint64_t)1 << 48;
}
