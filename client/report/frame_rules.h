/* How to get from a frame to its caller's, by the call frame information of the file that has the
 * code. A sandbox for each file looks that up, and never sees a stack. Its answers are kept. */
#pragma once

#include "client/report/images.h"
#include "record/stack_copy.h"

#define VDSO "[vdso]"
/* In place of a register: the stack pointer as the caller had it. */
#define BASE_CFA REGISTERS

/* Where a value is to be had. */
struct location {
    enum {
        LOCATION_SAME, /* as in this frame */
        LOCATION_UNKNOWN,
        LOCATION_SUM,    /* it is the base plus the offset */
        LOCATION_MEMORY, /* it is at that address */
    } kind : 8;
    uint8_t base;
    int32_t offset;
};

struct frame_rule {
    uint64_t start, end; /* the offsets in the file for which it holds */
    enum {
        FRAME_UNDESCRIBED,
        FRAME_CALLED,
        FRAME_SIGNAL, /* its caller was interrupted, and made no call */
        FRAME_OUTERMOST,
    } kind;
    struct location cfa;
    struct location registers[REGISTERS]; /* the caller's */
};

/* Zero to begin with. */
struct frame_rules {
    struct map files;
    size_t n_sandboxes;
    size_t n_rules;
};

/* It lasts as long as `rules`. */
struct rule_file *frame_rules_file(struct frame_rules *rules, const struct provenance *provenance);
/* It lasts until the next call. A file that is missing or has changed describes no frame. */
const struct frame_rule *frame_rules_find(struct frame_rules *rules, struct rule_file *file,
                                          uint64_t offset);
void frame_rules_free(struct frame_rules *rules);

/* The rest is in libdw_rules.c, or in no_libdw.c. */

extern const bool frame_rules_available;

/* The sandbox sends this, and then answers each offset with its rule. */
struct rule_greeting {
    uint64_t inode;
    char build_id[BUILD_ID_TEXT_SIZE];
};

/* With no path, it serves those of this kernel's vDSO. */
sandbox_work frame_rules_serve;
