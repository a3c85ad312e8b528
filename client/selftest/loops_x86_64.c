#include "client/selftest/loops.h"

#ifdef __x86_64__

#define REPEAT(body) "1:\n" body "\ndec %[turns]\njnz 1b\n"
#define FOR(registers, body) ".irp r," registers "\n" body "\n.endr\n"

static void plain(uint64_t turns)
{
    __asm__ volatile(REPEAT("add %%rcx, %%rax\nadd %%rcx, %%rdx")
                     : [turns] "+r"(turns)
                     :
                     : "rax", "rdx", "cc");
}

/* Of registers, since some CPUs add constants with no delay. */
static void chain(uint64_t turns)
{
    uint64_t sum = turns;
    __asm__ volatile(REPEAT(".rept %c[n]\nadd %[sum], %[sum]\n.endr")
                     : [turns] "+r"(turns), [sum] "+r"(sum)
                     : [n] "i"(CHAIN_ADDS)
                     : "cc");
}

#define XORSHIFT(shift) "mov %[bits], %%rax\n" shift ", %%rax\nxor %%rax, %[bits]\n"

static void guess(uint64_t turns)
{
    uint64_t bits = 0x9e3779b97f4a7c15;
    __asm__ volatile(
        REPEAT(XORSHIFT("shl $13") XORSHIFT("shr $7") XORSHIFT("shl $17") "js 2f\nnop\n2:")
        : [turns] "+r"(turns), [bits] "+r"(bits)
        :
        : "rax", "cc");
}

static void *chase(void *start, uint64_t turns)
{
    __asm__ volatile(REPEAT(".rept %c[n]\nmov (%[at]), %[at]\n.endr")
                     : [turns] "+r"(turns), [at] "+r"(start)
                     : [n] "i"(CHASE_LOADS)
                     : "cc", "memory");
    return start;
}

static void read_lines(const char *start, size_t size)
{
    uint64_t turns = size / 256;
    __asm__ volatile(REPEAT(FOR("0,64,128,192", "mov \\r(%[at]), %%rax") "add $256, %[at]")
                     : [turns] "+r"(turns), [at] "+r"(start)
                     :
                     : "rax", "cc", "memory");
}

/* Twelve operations that do not wait for each other keep every pipe full. */
#define SUMS "0,1,2,3,4,5"
#define PRODUCTS "6,7,8,9,10,11"
/* NOLINTBEGIN(bugprone-macro-parentheses): pieces of a string cannot have them */
#define FLOP_LOOP(name, before, body, after)                                                       \
    static void name(uint64_t turns)                                                               \
    {                                                                                              \
        __asm__ volatile(before REPEAT(body) after                                                 \
                         : [turns] "+r"(turns)                                                     \
                         :                                                                         \
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "cc");    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define SSE_LOOP(name, type)                                                  \
    FLOP_LOOP(name, FOR(SUMS "," PRODUCTS ",12", "xorps %%xmm\\r, %%xmm\\r"), \
              FOR(SUMS, "add" type " %%xmm12, %%xmm\\r")                      \
                  FOR(PRODUCTS, "mul" type " %%xmm12, %%xmm\\r"),             \
              "")
#define FMA_LOOP(name, type, width)                                                               \
    FLOP_LOOP(                                                                                    \
        name, "vzeroall\n",                                                                       \
        FOR(SUMS "," PRODUCTS, "vfmadd231" type " %%" width "12, %%" width "13, %%" width "\\r"), \
        "vzeroupper")

SSE_LOOP(dp_scalar, "sd")
SSE_LOOP(sp_scalar, "ss")
SSE_LOOP(dp_128, "pd")
SSE_LOOP(sp_128, "ps")
FMA_LOOP(dp_256, "pd", "ymm")
FMA_LOOP(sp_256, "ps", "ymm")
FMA_LOOP(dp_512, "pd", "zmm")
FMA_LOOP(sp_512, "ps", "zmm")

static size_t list_flops(struct flop_loop list[static FLOP_LOOPS_MAX])
{
    static const struct flop_loop all[FLOP_LOOPS_MAX] = {
        {"dp-scalar", dp_scalar, false, 12},       {"sp-scalar", sp_scalar, true, 12},
        {"dp-128", dp_128, false, 12 * 2},         {"sp-128", sp_128, true, 12 * 4},
        {"dp-256-fma", dp_256, false, 12 * 4 * 2}, {"sp-256-fma", sp_256, true, 12 * 8 * 2},
        {"dp-512-fma", dp_512, false, 12 * 8 * 2}, {"sp-512-fma", sp_512, true, 12 * 16 * 2},
    };
    memcpy(list, all, sizeof(all));
    return !__builtin_cpu_supports("fma") ? 4 : !__builtin_cpu_supports("avx512f") ? 6 : 8;
}

static uint64_t time_stamp(void)
{
    return __builtin_ia32_rdtsc();
}

const struct loops loops = {plain, chain, guess, chase, read_lines, list_flops, time_stamp, 0xc3};

#elif !defined(__aarch64__)

const struct loops loops = {0};

#endif
