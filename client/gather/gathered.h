/* The records that a report is made from, wherever they were found. */
#pragma once

#include "client/archive/reading.h"
#include "client/report/report.h"
#include "client/report/timeline.h"

/* All zeros to begin with. The caller may then set what `runs` is to choose. */
struct gathered {
    struct runs runs;
    struct origin origin;
    struct log_inputs inputs;    /* the logs named, or what hpcd and Slurm gave */
    struct archive_files *files; /* NULL unless some are from the archive */
    uid_t owner;
    bool denied;          /* the archive has that owner's files, and not for the caller */
    struct error unread;  /* why the archive failed; or empty */
    struct error ungiven; /* why Slurm did not give all of a running job; or empty */
};

void gathered_free(struct gathered *gathered);
#define AUTO_GATHERED CLEANUP(gathered_free)

/* Each of these reads some records into the runs, which the caller then settles. */
int gathered_read_inputs(struct gathered *gathered, struct error *error);
/* It sets the reader's visitor. */
int gathered_read_archive(struct gathered *gathered, struct archive_reader *reader,
                          struct error *error);

/* Reads them all a second time. */
int gathered_chart(struct gathered *gathered, struct timeline *timeline, struct error *error);
