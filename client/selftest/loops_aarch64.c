#include "client/selftest/loops.h"

#ifdef __aarch64__

#include <sys/auxv.h>

#define REPEAT(body) "1:\n" body "\nsubs %[turns], %[turns], 1\nb.ne 1b\n"
#define FOR(registers, body) ".irp r," registers "\n" body "\n.endr\n"

static void plain(uint64_t turns)
{
    __asm__ volatile(REPEAT("add x9, x9, x11\nadd x10, x10, x11")
                     : [turns] "+r"(turns)
                     :
                     : "x9", "x10", "cc");
}

static void chain(uint64_t turns)
{
    uint64_t sum = turns;
    __asm__ volatile(REPEAT(".rept %c[n]\nadd %[sum], %[sum], %[sum]\n.endr")
                     : [turns] "+r"(turns), [sum] "+r"(sum)
                     : [n] "i"(CHAIN_ADDS)
                     : "cc");
}

#define XORSHIFT(shift) "eor %[bits], %[bits], %[bits], " shift "\n"

static void guess(uint64_t turns)
{
    uint64_t bits = 0x9e3779b97f4a7c15;
    __asm__ volatile(REPEAT(XORSHIFT("lsl 13") XORSHIFT("lsr 7")
                                XORSHIFT("lsl 17") "tbz %[bits], 63, 2f\nnop\n2:")
                     : [turns] "+r"(turns), [bits] "+r"(bits)
                     :
                     : "cc");
}

static void *chase(void *start, uint64_t turns)
{
    __asm__ volatile(REPEAT(".rept %c[n]\nldr %[at], [%[at]]\n.endr")
                     : [turns] "+r"(turns), [at] "+r"(start)
                     : [n] "i"(CHASE_LOADS)
                     : "cc", "memory");
    return start;
}

static void read_lines(const char *start, size_t size)
{
    uint64_t turns = size / 256;
    __asm__ volatile(REPEAT(FOR("0,64,128,192", "ldr x9, [%[at], \\r]") "add %[at], %[at], 256")
                     : [turns] "+r"(turns), [at] "+r"(start)
                     :
                     : "x9", "cc", "memory");
}

/* A64FX needs 18 operations that do not wait for each other to keep its pipes full. */
#define SUMS "0,1,2,3,4,5,6,7,16,17"
#define PRODUCTS "18,19,20,21,22,23,24,25,26,27"
#define ALL SUMS "," PRODUCTS
#define FLOP_LOOP(name, before, body)                                                            \
    static void name(uint64_t turns)                                                             \
    {                                                                                            \
        __asm__ volatile(FOR(ALL ",28", "movi v\\r\\().16b, 0") before REPEAT(body)              \
                         : [turns] "+r"(turns)                                                   \
                         :                                                                       \
                         : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", "v18",  \
                           "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", \
                           "cc");                                                                \
    }
#define SCALAR_LOOP(name, type)                                      \
    FLOP_LOOP(name, "",                                              \
              FOR(SUMS, "fadd " type "\\r, " type "\\r, " type "28") \
                  FOR(PRODUCTS, "fmul " type "\\r, " type "\\r, " type "28"))
#define NEON_LOOP(name, type) \
    FLOP_LOOP(name, "", FOR(ALL, "fmla v\\r\\()." type ", v28." type ", v28." type))
#define SVE_LOOP(name, type)                             \
    FLOP_LOOP(name, ".arch_extension sve\nptrue p0.b\n", \
              FOR(ALL, "fmla z\\r\\()." type ", p0/m, z28." type ", z28." type))

SCALAR_LOOP(dp_scalar, "d")
SCALAR_LOOP(sp_scalar, "s")
NEON_LOOP(dp_128, "2d")
NEON_LOOP(sp_128, "4s")
SVE_LOOP(dp_sve, "d")
SVE_LOOP(sp_sve, "s")

static size_t list_flops(struct flop_loop list[static FLOP_LOOPS_MAX])
{
    uint64_t doubles = 0; /* in a vector */
    if (getauxval(AT_HWCAP) & HWCAP_SVE)
        __asm__ volatile(".arch_extension sve\ncntd %0" : "=r"(doubles));
    const struct flop_loop all[] = {
        {"dp-scalar", dp_scalar, false, 20},
        {"sp-scalar", sp_scalar, true, 20},
        {"dp-128-fma", dp_128, false, 20 * 2 * 2},
        {"sp-128-fma", sp_128, true, 20 * 4 * 2},
        {"dp-sve-fma", dp_sve, false, 20 * (unsigned)doubles * 2},
        {"sp-sve-fma", sp_sve, true, 20 * (unsigned)doubles * 4},
    };
    memcpy(list, all, sizeof(all));
    return doubles > 0 ? 6 : 4;
}

const struct loops loops = {plain, chain, guess, chase, read_lines, list_flops, NULL, 0xd65f03c0};

#endif
