/* Ends what may no longer be counted: a watch that the policy would now refuse, and a watch or job
 * whose cgroup has passed to another owner. */
#pragma once

#include "daemon/server/listener.h"
#include "daemon/watch/watch.h"

/* Call it when the configuration is new and saved watches are back. From the first call on, it
 * follows the cgroups' owners by itself. */
void rights_recheck(struct listener *listener);
/* Whether the present policy would let its user start it. */
bool rights_allow(struct daemon *daemon, const struct watch *watch);
