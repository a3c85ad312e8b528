#include "client/report/images.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/render/output.h"
#include "record/limits.h"
#include "util/file.h"
#include "util/text.h"

#define NOTES_MAX 10
#define PERF_MAP_PREFIX "/tmp/perf-"

/* What the sandbox says of a file, before its symbols. */
struct reply {
    char trouble[80]; /* why it has none, or "" */
    uint64_t inode;
    uint64_t modified_us;
    uid_t owner;
};

struct image {
    char *path; /* after its NUL the reader follows, to make the key */
    bool noted;
    struct reply reply;
    struct symbols symbols;
};

static void image_free(void *item)
{
    struct image *image = item;
    symbols_free(&image->symbols);
    free(image->path);
    free(image);
}

static void serve_symbols(int socket, int file, const char *path)
{
    CLEANUP(symbols_free) struct symbols symbols = {0};
    struct stat status = {0};
    const char *trouble = file == -ENOENT   ? "it is missing"
                          : file == -ENODEV ? "it is not a regular file"
                          : file == -EACCES ? "it cannot be read by you, or by whoever was sampled"
                          : file < 0 || fstat(file, &status) < 0 ? "it cannot be read"
                                                                 : NULL;
    if (!trouble && skip_prefix(path, PERF_MAP_PREFIX) && streq(strrchr(path, '.') ?: "", ".map"))
        symbols_read_perf_map(&symbols, file);
    else if (!trouble)
        trouble = symbols_read_file(&symbols, path, file);
    struct reply reply = {.inode = status.st_ino,
                          .owner = status.st_uid,
                          .modified_us = timespec_ns(status.st_mtim) / NS_PER_US};
    snprintf(reply.trouble, sizeof(reply.trouble), "%s", trouble ?: "");
    if (sandbox_send(socket, &reply, sizeof(reply)))
        symbols_send(&symbols, socket);
}

static void load(struct image *image, uid_t reader)
{
    CLEANUP(sandbox_stop) struct sandbox sandbox = {0};
    struct reply *reply = &image->reply;
    int r = sandbox_start(&sandbox, serve_symbols, image->path, reader);
    if (r < 0)
        snprintf(reply->trouble, sizeof(reply->trouble), "cannot start a process to read it: %s",
                 strerror(-r));
    else if (!sandbox_receive(sandbox.fd, reply, sizeof(*reply)) ||
             !symbols_receive(&image->symbols, sandbox.fd))
        *reply = (struct reply){
            .trouble = "the process that reads it failed, hung or could not give up root"};
    reply->trouble[sizeof(reply->trouble) - 1] = '\0';
}

static bool has_changed(const struct image *image, const struct provenance *provenance)
{
    if (provenance->build_id)
        return !streq(provenance->build_id, image->symbols.build_id);
    return (provenance->inode && provenance->inode != image->reply.inode) ||
           image->reply.modified_us > provenance->time_us;
}

static struct image *find(struct images *images, const char *path, uid_t reader)
{
    AUTO_BUFFER struct buffer key = {0};
    buffer_add(&key, path, strlen(path) + 1);
    buffer_add(&key, OBJECT_KEY(reader));
    struct image *image = map_get(&images->files, key.data, key.size);
    if (image)
        return image;
    image = calloc(1, sizeof(*image));
    image->path = TAKE(key.data);
    map_put(&images->files, image->path, key.size, image);
    load(image, reader);
    return image;
}

struct symbols *images_find(struct images *images, const struct provenance *provenance)
{
    struct image *image = find(images, provenance->path, provenance->reader);
    const char *trouble = *image->reply.trouble ? image->reply.trouble : NULL;
    if (!trouble && has_changed(image, provenance))
        trouble = "it has changed since it was sampled";
    if (!trouble)
        return &image->symbols;
    if (!image->noted && images->n_notes++ < NOTES_MAX)
        say("%s has no names: %s", image->path, trouble);
    else if (!image->noted && images->n_notes == NOTES_MAX + 1)
        say("nor have more files");
    image->noted = true;
    return NULL;
}

/* Anybody can make a file of that name. Root watches anybody's processes. */
struct symbols *images_perf_map(struct images *images, uint64_t pid, uid_t reader)
{
    char path[64];
    snprintf(path, sizeof(path), PERF_MAP_PREFIX "%ju.map", (uintmax_t)pid);
    struct image *image = find(images, path, reader);
    return !*image->reply.trouble && (reader == 0 || image->reply.owner == reader) ? &image->symbols
                                                                                   : NULL;
}

struct symbols *images_kernel(struct images *images, const char *boot)
{
    AUTO_BUFFER struct buffer now = {0};
    bool same = file_read(AT_FDCWD, BOOT_ID_PATH, 64, &now) == 0 &&
                streq(text_trim((char *)buffer_text(&now)), boot);
    if (same && !images->kernel_read)
        symbols_read_kernel(&images->kernel);
    images->kernel_read |= same;
    if (same && images->kernel.entries.size > 0)
        return &images->kernel;
    if (!images->kernel_noted)
        say("the kernel's frames have no names: %s",
            same ? "it hides its symbols from this user; use sudo"
                 : "they are from another machine, or from before a reboot");
    images->kernel_noted = true;
    return NULL;
}

void images_free(struct images *images)
{
    map_free(&images->files, image_free);
    symbols_free(&images->kernel);
    sandbox_stop(&images->demangler.sandbox);
}
