#include "daemon/attachments.h"

void attachments_register(struct watches *watches, struct programs *programs)
{
    watches->programs = programs;
}
