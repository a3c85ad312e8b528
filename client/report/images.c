#include "client/report/images.h"

#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>

#include "client/output.h"
#include "proto/limits.h"
#include "util/file.h"
#include "util/text.h"

#define NOTES_MAX 10

struct image {
    char *path;
    const char *trouble; /* why it has no symbols, or NULL */
    bool noted;
    struct stat status;
    struct symbols symbols;
};

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct image *)a)->path, ((const struct image *)b)->path);
}

static void image_free(void *item)
{
    struct image *image = item;
    symbols_free(&image->symbols);
    free(image->path);
    free(image);
}

/* A log can name anything, and to open a device or a pipe may do something. */
static const char *load(struct image *image)
{
    if (stat(image->path, &image->status) < 0)
        return errno == ENOENT ? "it is missing" : "it cannot be read";
    if (!S_ISREG(image->status.st_mode))
        return "it is not a regular file";
    AUTO_CLOSE int fd = open(image->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &image->status) < 0)
        return "it cannot be read";
    return symbols_read_file(&image->symbols, image->path, fd);
}

static bool has_changed(const struct image *image, const struct provenance *provenance)
{
    if (provenance->build_id)
        return !streq(provenance->build_id, image->symbols.build_id);
    return (provenance->inode && provenance->inode != image->status.st_ino) ||
           timespec_ns(image->status.st_mtim) / NS_PER_US > provenance->time_us;
}

static struct image *find(struct images *images, const char *path)
{
    struct image **found = tfind(&(struct image){.path = (char *)path}, &images->tree, compare);
    if (found)
        return *found;
    struct image *image = calloc(1, sizeof(*image));
    if (!image)
        return NULL;
    image->path = strdup(path);
    if (!image->path || !tsearch(image, &images->tree, compare)) {
        image_free(image);
        return NULL;
    }
    image->trouble = load(image);
    return image;
}

struct symbols *images_find(struct images *images, const struct provenance *provenance)
{
    struct image *image = find(images, provenance->path);
    if (!image)
        return NULL;
    const char *trouble = image->trouble;
    if (!trouble && has_changed(image, provenance))
        trouble = "it has changed since it was sampled";
    if (!trouble)
        return &image->symbols;
    if (!image->noted && images->n_notes++ < NOTES_MAX)
        say("%s has offsets in place of names: %s", image->path, trouble);
    else if (!image->noted && images->n_notes == NOTES_MAX + 1)
        say("so have more files");
    image->noted = true;
    return NULL;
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
    tdestroy(images->tree, image_free);
    symbols_free(&images->kernel);
}
