/* Which cluster this host belongs to. */
#pragma once

/* Its name, to be freed; or NULL if Slurm does not say in time. */
char *slurm_cluster(void);
