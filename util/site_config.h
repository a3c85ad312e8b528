/* Reads the site's configuration, for the daemon and its clients alike: hpcd.conf, and then each
 * NAME.conf in hpcd.conf.d, in the order of the names' bytes. A later value overrides an earlier.
 * Only the daemon knows all the keys, and what their values may be. */
#pragma once

#include "util/error.h"

#define SITE_CONFIG SYSCONFDIR "/hpcd/hpcd.conf"
#define SITE_CONFIG_SIZE_MAX ((size_t)1 << 20) /* of each file */
#define SITE_CONFIG_DROP_INS_MAX 256

struct setting {
    const char *key; /* in lower case, and with underscores for dashes */
    const char *value;
    const char *path;
    unsigned line;
};

typedef int setting_visitor(const struct setting *setting, void *context, struct error *error);

/* The file that $HPCD_CONFIG names, or else SITE_CONFIG. */
const char *site_config_path(void);
/* Visits the settings of `path` and of the drop-ins in PATH.d. Only SITE_CONFIG may be missing. An
 * error names its file and line. */
int site_config_walk(const char *path, setting_visitor *visit, void *context, struct error *error);
/* One key's last value, to be freed, or NULL if it is unset or empty. A site may have closed the
 * files to its users, which gives -EACCES, so a command that can do without the value goes on. */
int site_setting(const char *key, char **value, struct error *error);
