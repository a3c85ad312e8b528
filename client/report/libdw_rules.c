/* The rules of frames, from a file's .eh_frame through elfutils. All of this runs in a sandbox. */
#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "client/report/frame_rules.h"

/* The dynamic loader starts with this much code at most, which it does not describe. */
#define ENTRY_CODE_SIZE 128

DEFINE_CLEANUP(Elf *, elf_end)
DEFINE_CLEANUP(Dwarf_CFI *, dwarf_cfi_end)

const bool frame_rules_available = true;

static bool is_op(const Dwarf_Op *op, unsigned first)
{
    return op->atom >= first && op->atom < first + 32;
}

/* A sum, perhaps with a load after it, is all that compilers and signal frames use. */
static struct location location_of(const Dwarf_Op *ops, size_t n, bool is_location)
{
    const struct location unknown = {.kind = LOCATION_UNKNOWN};
    uint64_t base = UINT64_MAX, offset = 0;
    unsigned loads = is_location;
    for (const Dwarf_Op *op = ops; op < ops + n; op++) {
        if (op->atom == DW_OP_call_frame_cfa) {
            base = BASE_CFA;
        } else if (is_op(op, DW_OP_breg0)) {
            base = op->atom - DW_OP_breg0;
            offset = op->number;
        } else if (op->atom == DW_OP_bregx || op->atom == DW_OP_regx) {
            base = op->number < REGISTERS ? op->number : UINT64_MAX;
            offset = op->atom == DW_OP_bregx ? op->number2 : 0;
            loads -= op->atom == DW_OP_regx;
        } else if (op->atom == DW_OP_plus_uconst && loads == is_location) {
            offset += op->number;
        } else if (op->atom == DW_OP_deref) {
            loads++;
        } else if (op->atom == DW_OP_stack_value) {
            loads--;
        } else {
            return unknown;
        }
    }
    if (base > BASE_CFA || loads > 1 || (int64_t)offset != (int32_t)offset)
        return unknown;
    return (struct location){loads ? LOCATION_MEMORY : LOCATION_SUM, (uint8_t)base,
                             (int32_t)offset};
}

/* x86-64's stubs share one expression: a word more is on the stack late in each 16 bytes. */
static bool is_stub(const Dwarf_Op *ops, size_t n)
{
    return n >= 9 && ops[n - 8].atom == DW_OP_breg0 + REGISTER_PC &&
           is_op(&ops[n - 5], DW_OP_lit0) && ops[n - 4].atom == DW_OP_ge;
}

static void describe(Dwarf_Frame *frame, uint64_t address, struct frame_rule *rule)
{
    Dwarf_Op own[3], *ops;
    Dwarf_Addr end;
    size_t n;
    bool signal;
    if (dwarf_frame_info(frame, NULL, &end, &signal) != REGISTER_RETURN ||
        dwarf_frame_cfa(frame, &ops, &n) < 0)
        return;
    rule->kind = signal ? FRAME_SIGNAL : FRAME_CALLED;
    if (is_stub(ops, n)) {
        bool late = address % 16 >= (unsigned)(ops[n - 5].atom - DW_OP_lit0);
        rule->cfa = (struct location){LOCATION_SUM, REGISTER_SP, late ? 16 : 8};
    } else {
        rule->cfa = location_of(ops, n, false);
        rule->end = rule->start + (end - address);
    }
    /* libdw takes some registers that a function leaves alone to be undefined, so only the return
     * address is believed to be. */
    for (int i = 0; i < REGISTERS; i++) {
        if (dwarf_frame_register(frame, i, own, &ops, &n) < 0)
            rule->registers[i].kind = LOCATION_UNKNOWN;
        else if (n > 0)
            rule->registers[i] = location_of(ops, n, true);
        else if (ops && i == REGISTER_RETURN)
            rule->kind = FRAME_OUTERMOST;
    }
}

static bool find_address(Elf *elf, uint64_t offset, uint64_t *address)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz) {
            *address = offset - segment.p_offset + segment.p_vaddr;
            return true;
        }
    return false;
}

static struct frame_rule find_rule(Elf *elf, Dwarf_CFI *cfi, uint64_t offset)
{
    struct frame_rule rule = {.start = offset};
    AUTO_FREE Dwarf_Frame *frame = NULL;
    GElf_Ehdr header;
    uint64_t address;
    if (!find_address(elf, offset, &address))
        return rule;
    if (cfi && dwarf_cfi_addrframe(cfi, address, &frame) == 0)
        describe(frame, address, &rule);
    else if (gelf_getehdr(elf, &header) && address - header.e_entry < ENTRY_CODE_SIZE)
        rule.kind = FRAME_OUTERMOST;
    return rule;
}

/* Its table of sections comes last. The copy lasts as long as the process. */
static Elf *open_vdso(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    size_t size = header ? header->e_shoff + (size_t)header->e_shnum * header->e_shentsize : 0;
    return size > 0 ? elf_memory(memcpy(malloc(size), header, size), size) : NULL;
}

void frame_rules_serve(int socket, int file, const char *path)
{
    struct stat status = {0};
    elf_version(EV_CURRENT);
    CLEANUP(elf_end_indirect)
    Elf *elf = !path                      ? open_vdso()
               : fstat(file, &status) < 0 ? NULL
                                          : elf_begin(file, ELF_C_READ_MMAP, NULL);
    if (elf_kind(elf) != ELF_K_ELF)
        return;
    struct rule_greeting greeting = {.inode = status.st_ino};
    const void *id = NULL;
    ssize_t id_size = dwelf_elf_gnu_build_id(elf, &id);
    build_id_spell(greeting.build_id, id, (size_t)MAX(id_size, 0));
    CLEANUP(dwarf_cfi_end_indirect) Dwarf_CFI *cfi = dwarf_getcfi_elf(elf);
    bool heard = sandbox_send(socket, &greeting, sizeof(greeting));
    for (uint64_t offset; heard && sandbox_receive(socket, &offset, sizeof(offset));) {
        struct frame_rule rule = find_rule(elf, cfi, offset);
        heard = sandbox_send(socket, &rule, sizeof(rule));
    }
}
