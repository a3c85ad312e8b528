/* In place of libdw.c, where that library is missing. */
#include "client/report/symbols.h"

const char *symbols_read_file(UNUSED struct symbols *symbols, UNUSED const char *path,
                              UNUSED int fd)
{
    return "this hpcctl was built without libdw";
}
