#include "daemon/base/config.h"

json_t *config_unmet(const struct config *config)
{
    json_t *still = json_array(), *item;
    size_t i;
    json_array_foreach(config->unmet, i, item)
        if (config->admin_group == NO_GROUP || !streq(json_get_text(item, "key"), "admin_group"))
            json_array_append(still, item);
    return still;
}
