/* Symbols through elfutils, which also finds separate debug files. */
#include <elfutils/libdwfl.h>
#include <fcntl.h>

#include "client/report/symbols.h"

DEFINE_CLEANUP(Dwfl *, dwfl_end)

/* False if no executable segment holds the address. */
static bool find_offset(Elf *elf, uint64_t address, uint64_t *offset, uint64_t *room)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X) ||
            address - segment.p_vaddr >= segment.p_filesz)
            continue;
        *offset = address - segment.p_vaddr + segment.p_offset;
        *room = segment.p_filesz - (address - segment.p_vaddr);
        return true;
    }
    return false;
}

/* A function with no size, as assembly has, reaches no further than its section: else _init would
 * be given the stubs that follow it. */
static uint64_t section_room(Elf *elf, uint64_t address, uint64_t otherwise)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_flags & SHF_EXECINSTR &&
            address - header.sh_addr < header.sh_size)
            return header.sh_size - (address - header.sh_addr);
    return otherwise;
}

/* A stripped program has no name for it. A library's entry point means nothing. */
static void add_entry_point(struct symbols *symbols, Elf *elf, const char *path)
{
    GElf_Ehdr header;
    uint64_t offset, room;
    if (!strstr(basename(path), ".so") && gelf_getehdr(elf, &header) &&
        find_offset(elf, header.e_entry, &offset, &room))
        symbols_add(symbols, offset, header.e_machine == EM_X86_64 ? 34 : 56, 100, "_start");
}

const char *symbols_read_file(struct symbols *symbols, const char *path, int fd)
{
    static const Dwfl_Callbacks callbacks = {
        .find_elf = dwfl_build_id_find_elf,
        .find_debuginfo = dwfl_standard_find_debuginfo,
        .section_address = dwfl_offline_section_address,
    };
    /* Or libdw would tell a server which programs are run here, and wait for its answers. */
    unsetenv("DEBUGINFOD_URLS");
    CLEANUP(dwfl_end_indirect) Dwfl *dwfl = dwfl_begin(&callbacks);
    AUTO_CLOSE int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    Dwfl_Module *module = dwfl && own >= 0 ? dwfl_report_elf(dwfl, path, path, own, 0, true) : NULL;
    if (!module)
        return "it cannot be read as an ELF file";
    fd_take(&own);
    dwfl_report_end(dwfl, NULL, NULL);
    GElf_Addr bias, address;
    Elf *elf = dwfl_module_getelf(module, &bias);

    const unsigned char *id = NULL;
    int id_size = dwfl_module_build_id(module, &id, &address);
    build_id_spell(symbols->build_id, id, (size_t)MAX(id_size, 0));

    for (int i = 1, n = elf ? dwfl_module_getsymtab(module) : 0; i < n; i++) {
        GElf_Sym symbol;
        uint64_t offset, room;
        const char *name = dwfl_module_getsym_info(module, i, &symbol, &address, NULL, NULL, NULL);
        if (!name || symbol.st_shndx == SHN_UNDEF ||
            (GELF_ST_TYPE(symbol.st_info) != STT_FUNC &&
             GELF_ST_TYPE(symbol.st_info) != STT_GNU_IFUNC) ||
            !find_offset(elf, address - bias, &offset, &room))
            continue;
        symbols_add(symbols, offset, symbol.st_size ?: section_room(elf, address - bias, room),
                    GELF_ST_BIND(symbol.st_info) != STB_GLOBAL, name);
    }
    if (elf)
        add_entry_point(symbols, elf, path);
    symbols_sort(symbols);
    return NULL;
}
