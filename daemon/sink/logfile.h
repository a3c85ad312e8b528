/* The log as a sink: one file for all watches, so that a tick is one write at most.
 *
 * This side decides when a new file starts, because it alone can give that file a header for each
 * running watch. The writer does the rest. */
#pragma once

#include "daemon/sink/logwriter.h"
#include "daemon/sink/stream.h"

struct logfile {
    struct sink sink;
    struct logwriter *writer; /* NULL if there is no log */
    struct error absence;     /* and then, why */
    struct log_limits limits;
    struct buffer batch;   /* at first, with what the last daemon left unwritten */
    size_t held;           /* how much of it is from earlier iterations of the loop */
    uint64_t batch_due_ns; /* when that must go to the writer */
    uint64_t file_bytes;   /* beyond the headers that the file began with */
    uint64_t file_started_ns;
    uint64_t total_bytes;
};

void logfile_init(struct logfile *log, struct sink_list *unflushed);
int logfile_open(struct logfile *log, const char *path, const struct log_limits *limits,
                 struct error *error);
void logfile_close(struct logfile *log);
void logfile_set_limits(struct logfile *log, const struct log_limits *limits);

/* After the sinks are flushed: hands the writer what has been put. Waking it costs more than
 * writing a hundred records, so unless one is urgent they stay if the next call, at `next_ns`, is
 * soon enough. 0 says not to wait. */
void logfile_release(struct logfile *log, uint64_t next_ns);

/* For a record of no running watch. */
void logfile_add_record(struct logfile *log, const char *record, size_t size);

/* Whether the log can take another watch. */
int logfile_check(const struct logfile *log, struct error *error);
