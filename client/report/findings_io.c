/* Whether a job lost much of its time to the way that it reads and writes. */
#include "client/report/check.h"
#include "client/report/measured.h"
#include "util/clock.h"

#define MIB 1048576.0
/* No more of the kernel's time than this is put down to one small call. */
#define CALL_NS_MAX 20e3
/* Storage is at its best with requests of about this size. */
#define LARGE_BYTES (256 * 1024)
/* A program may take less than this to find its libraries and modules. */
#define FILES_MIN_NS (0.4 * NS_PER_S)
/* Of the threshold, the part that must be calls on files. Their reads and writes are the rest. */
#define FILES_PART 0.4
/* File systems free a large file's space faster than this. */
#define FREED_BYTES_PER_NS 0.2

/* The time of the threads that hold the run up, and of one at least. */
static double working_time(const struct spent *spent)
{
    return MAX(spent_working(spent) + spent->ns[SPENT_IO], spent->length_ns);
}

static double in_kernel(const struct spent *spent)
{
    return spent->ns[SPENT_KERNEL] + spent->ns[SPENT_IO];
}

static double mean_size(const struct spent *spent, enum transfer way)
{
    return spent->bytes[way] / MAX(spent->calls[way], 1);
}

static struct label label_bytes(double bytes)
{
    return label_size(whole_part(bytes + 0.5, INT64_MAX));
}

/* All its CPUs are held for as long as that makes the run. */
static void set_cost(struct checking *checking, double share)
{
    checking->cost_ns =
        share * checked_cpus(checking) * checking->spent.length_ns / (double)checking->n;
}

/* Mapped files and asynchronous I/O show only in what reached storage. */
static double bytes_moved(const struct checking *checking)
{
    static const char *const names[] = {"io.storage_read_bytes", "io.storage_write_bytes"};
    double stored = 0;
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        stored += known_or_zero(nodes_measured(checking->nodes, names[i]).value);
    return MAX(checking->spent.bytes[TRANSFER_READ] + checking->spent.bytes[TRANSFER_WRITE],
               stored);
}

/* One that spent little time on I/O passes, whatever it moved. */
static const char *lacks_calls(const struct checking *checking, const struct node *node)
{
    struct measured_figure calls = node_measured(node, checking->nodes->catalog, "io.read_calls");
    double share = in_kernel(node->spent) / working_time(node->spent);
    if (isnan(calls.value) &&
        share >= fmin(checking->thresholds->io_wait, checking->thresholds->small_io))
        return lacks_samples(checking, node) ?: calls.why ?: "its I/O is not in the data";
    return lacks_samples(checking, node);
}

/* Other work lengthens a run, and so makes every share of it smaller. */
static const char *doubts_io(const struct checking *checking, const struct node *node)
{
    const struct thresholds *thresholds = checking->thresholds;
    double least = fmin(thresholds->many_files, fmin(thresholds->io_wait, thresholds->small_io));
    double ns = in_kernel(node->spent), all_ns = working_time(node->spent);
    bool hidden = ns < least * all_ns && ns > least * (all_ns - node->spent->ns[SPENT_OTHERS]) &&
                  ns > least * (spent_working(node->spent) + node->spent->ns[SPENT_IO]);
    return hidden ? "other work had its CPUs for long enough to hide that"
                  : doubts_time(checking, node);
}

static bool find_wait(struct checking *checking)
{
    const struct spent *spent = &checking->spent;
    double share = spent->ns[SPENT_IO] / working_time(spent), bytes = bytes_moved(checking);
    double rate = bytes / (spent->ns[SPENT_IO] / NS_PER_S);
    /* To wait for a stream that runs at the storage's speed is no mistake. */
    if (share < checking->thresholds->io_wait || rate >= checking->thresholds->io_wait_rate * MIB)
        return false;
    double calls = spent->calls[TRANSFER_READ] + spent->calls[TRANSFER_WRITE];
    buffer_printf(&checking->evidence,
                  "It waited for I/O for about %s of its time, and moved %s in %s: only %s for "
                  "each second of waiting.",
                  label_percent(share).text, label_bytes(bytes).text,
                  label_many(whole_part(calls, INT64_MAX), "call").text, label_bytes(rate).text);
    checking->next =
        bytes < LARGE_BYTES * calls
            ? "Read and write in larger pieces, open fewer files, and sync less often (fsync, "
              "O_SYNC). Or work on the node's own storage ($TMPDIR), and copy the results."
            : "The storage is slow or busy. Use a faster file system or the node's own storage "
              "($TMPDIR), or show this report to the admins.";
    buffer_add_text(&checking->command, "strace -f -c -w COMMAND");
    set_cost(checking, share);
    checking->explains = IDLENESS " " WAITS " serial-phase small-io";
    return true;
}

static bool find_small(struct checking *checking)
{
    const struct spent *spent = &checking->spent;
    double calls[TRANSFERS], work_ns = working_time(spent);
    for (enum transfer way = 0; way < TRANSFERS; way++)
        calls[way] =
            mean_size(spent, way) < checking->thresholds->small_io_bytes ? spent->calls[way] : 0;
    double all = calls[TRANSFER_READ] + calls[TRANSFER_WRITE];
    double share = MIN(in_kernel(spent), all * CALL_NS_MAX) / work_ns;
    if (share < checking->thresholds->small_io)
        return false;
    enum transfer way =
        calls[TRANSFER_READ] > calls[TRANSFER_WRITE] ? TRANSFER_READ : TRANSFER_WRITE;
    buffer_printf(
        &checking->evidence,
        "It made %s of %s on average, and spent %s of its time in the kernel or waiting "
        "for it.",
        label_many(whole_part(calls[way], INT64_MAX), way == TRANSFER_READ ? "read" : "write").text,
        label_bytes(mean_size(spent, way)).text, label_percent(in_kernel(spent) / work_ns).text);
    checking->next =
        way == TRANSFER_READ
            ? "Read through a buffer, 64 KiB or more at a time (fread, setvbuf)."
            : "Write through a buffer, 64 KiB or more at a time (fwrite, setvbuf), and "
              "do not flush after each record (fflush, std::endl, python -u).";
    dig_into_stacks(checking);
    set_cost(checking, share);
    checking->explains = IDLENESS " " WAITS " serial-phase";
    return true;
}

static bool tells_of_files(const struct checking *checking)
{
    return json_object_get(checking->nodes->catalog->descriptors, "time.files_ns");
}

static bool find_many_files(struct checking *checking)
{
    const struct spent *spent = &checking->spent;
    double files_ns = 0, work_ns = working_time(spent);
    double waited_ns = spent->ns[SPENT_KERNEL] + spent->ns[SPENT_IO];
    for (size_t i = 0; i < checking->n; i++)
        files_ns += known_or_zero(
            node_measured(checking->checked[i], checking->nodes->catalog, "time.files_ns").value);
    /* Threads that wait side by side hold the run up only once. */
    files_ns = MIN(files_ns, waited_ns);
    double least_ns = checking->thresholds->many_files * work_ns;
    if (waited_ns < least_ns || files_ns < MAX(FILES_PART * least_ns, FILES_MIN_NS))
        return false;
    /* To remove or replace a large file takes time too. */
    double bytes = spent->bytes[TRANSFER_READ] + spent->bytes[TRANSFER_WRITE];
    if (bytes > LARGE_BYTES / 4.0 * (spent->calls[TRANSFER_READ] + spent->calls[TRANSFER_WRITE]) &&
        bytes > FREED_BYTES_PER_NS * files_ns)
        return false;
    buffer_printf(&checking->evidence,
                  "About %s of its time went to opening, creating, examining and removing files, "
                  "and %s to the kernel and I/O in all.",
                  label_percent(files_ns / work_ns).text, label_percent(waited_ns / work_ns).text);
    checking->next = "Use fewer and larger files: one HDF5, SQLite or tar file in place of many "
                     "small ones. If they must be many, keep them on the node's own storage "
                     "($TMPDIR), and copy them to and from it as one archive.";
    buffer_add_text(&checking->command, "strace -f -c -w -e trace=%file,%desc COMMAND");
    /* Each file also takes its own small reads and writes. */
    set_cost(checking, waited_ns / work_ns);
    checking->explains = IDLENESS " " WAITS " serial-phase io-wait small-io";
    return true;
}

const struct check io_checks[] = {
    {"many-files", "Many small files", THRESHOLD(many_files), lacks_samples, find_many_files,
     .doubts = doubts_io, .applies = tells_of_files},
    {"io-wait", "Waiting for I/O", THRESHOLD(io_wait), lacks_calls, find_wait, .doubts = doubts_io,
     .applies = tells_of_samples},
    {"small-io", "Small reads or writes", THRESHOLD(small_io), lacks_calls, find_small,
     .doubts = doubts_io, .applies = tells_of_samples},
    {0},
};
