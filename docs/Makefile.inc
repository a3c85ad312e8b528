dist_man_MANS = \
	docs/man/hpcctl.1 \
	docs/man/hpcd_region_begin.3 \
	docs/man/hpcd-gpu.8 \
	docs/man/hpcd.8 \
	docs/man/hpcd.conf.5
dist_doc_DATA = CHANGELOG.md README.md
nobase_dist_doc_DATA = \
	docs/admins/configuring.md \
	docs/admins/install.md \
	docs/admins/prometheus.md \
	docs/admins/security.md \
	docs/admins/slurm.md \
	docs/admins/troubleshooting.md \
	docs/admins/upgrading.md \
	docs/admins/usage.md \
	docs/dev/architecture.md \
	docs/dev/extending.md \
	docs/dev/testing.md \
	docs/reference/access.md \
	docs/reference/archive.md \
	docs/reference/cost.md \
	docs/reference/counters.md \
	docs/reference/engines.md \
	docs/reference/events.md \
	docs/reference/faults.md \
	docs/reference/filter.md \
	docs/reference/findings.md \
	docs/reference/glossary.md \
	docs/reference/gpus.md \
	docs/reference/influx.md \
	docs/reference/io.md \
	docs/reference/jobs.md \
	docs/reference/library.md \
	docs/reference/limits.md \
	docs/reference/measurements.md \
	docs/reference/memory.md \
	docs/reference/metrics.md \
	docs/reference/network-energy.md \
	docs/reference/performance.md \
	docs/reference/protocol.md \
	docs/reference/records.md \
	docs/reference/regions.md \
	docs/reference/report.md \
	docs/reference/series.md \
	docs/reference/service.md \
	docs/reference/sets.md \
	docs/reference/stacks.md \
	docs/reference/time.md \
	docs/reference/top.md \
	docs/reference/usage.md \
	docs/users/instrumenting.md \
	docs/users/job-report.md \
	docs/users/migrating.md \
	docs/users/profiling.md \
	docs/users/slow-job.md \
	docs/users/top.svg \
	docs/users/watching.md
