#include "client/gather/cluster.h"

#include "client/slurm/command.h"
#include "util/file.h"

char *slurm_cluster(void)
{
    AUTO_SLURM_COMMAND struct slurm_command scontrol = {
        .argv = (const char *[]){"scontrol", "show", "config", NULL}};
    slurm_run((struct slurm_command *[]){&scontrol}, 1, SLURM_QUERY_NS);
    const char *value = file_field(buffer_text(&scontrol.out), "ClusterName") ?: "";
    const char *name = scontrol.result == 0 ? skip_prefix(value, "= ") : NULL;
    return name ? strndup(name, strcspn(name, "\n")) : NULL;
}
