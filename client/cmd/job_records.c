/* hpcctl job records */
#include "client/cmd/verbs.h"
#include "client/filter/filter_output.h"
#include "client/lib/client.h"
#include "record/inputs.h"
#include "record/limits.h"
#include "util/units.h"

/* They go to a file first, so that a pager may take its time. */
static int fetch(const struct args *args, int fd, json_t **result, struct error *error)
{
    CLEANUP(client_close) struct client client;
    client_init(&client, args->timeout_ns);
    return client_connect(&client, args->socket ?: DEFAULT_SOCKET, error)
               ?: client_job_records(&client, args->params, fd, result, error);
}

static int show(const struct args *args, int fd, struct error *error)
{
    AUTO_LOG_READER struct log_reader *reader = NULL;
    CLEANUP(filter_output_close) struct filter_output output = {0};
    CLEANUP(filter_output_stream_free) struct filter_output_stream stream = {0};
    lseek(fd, 0, SEEK_SET);
    int r = log_reader_borrow(fd, "hpcd's reply", say, &reader, error)
                ?: filter_output_open(&output, args->format_given ? args->format : &format_json,
                                      args->output, error);
    const struct log_record *record;
    while (r == 0 && (r = log_reader_next(reader, &record, error)) > 0)
        r = filter_output_put(&output, &stream, record->type, record->text, NULL, error);
    return r ?: filter_output_finish(&output, true, error);
}

static int run(const struct args *args, struct error *error)
{
    args_respell_flux_ids(args->operands[0]);
    json_object_set_new(args->params, "job", json_text(args->operands[0]));
    AUTO_CLOSE int fd = temporary_open();
    if (fd < 0)
        return temporary_fail(negative_errno(), "make room there", error);
    json_auto_t *result = NULL;
    int r = fetch(args, fd, &result, error) ?: show(args, fd, error);
    if (r == 0 && json_get_u64(result, "missing_ns") > 0)
        say("hpcd's log lacks the samples of %s of this run; the totals are whole",
            label_duration(json_get_u64(result, "missing_ns")).text);
    return r;
}

const struct verb verb_job_records = {
    .name = "job records",
    .synopsis = "ID [OPTION]...",
    .purpose = "write a job's samples and summary, from hpcd's log",
    .takes = TAKES_RUN | TAKES_OUTPUT,
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
