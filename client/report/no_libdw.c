/* In place of libdw.c and libdw_rules.c, where that library is missing. */
#include "client/report/frame_rules.h"

const bool frame_rules_available = false;

void frame_rules_serve(UNUSED int socket, UNUSED int file, UNUSED const char *path)
{
}

const char *symbols_read_file(UNUSED struct symbols *symbols, UNUSED const char *path,
                              UNUSED int fd)
{
    return "this hpcctl was built without libdw";
}
