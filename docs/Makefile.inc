dist_man_MANS = \
	docs/man/hpcctl.1 \
	docs/man/hpcd_region_begin.3 \
	docs/man/hpcd.8 \
	docs/man/hpcd.conf.5
dist_doc_DATA = CHANGELOG.md README.md
manualdir = $(docdir)/docs
dist_manual_DATA = \
	docs/access.md \
	docs/architecture.md \
	docs/cost.md \
	docs/counters.md \
	docs/engines.md \
	docs/events.md \
	docs/faults.md \
	docs/filter.md \
	docs/influx.md \
	docs/install.md \
	docs/jobs.md \
	docs/library.md \
	docs/limits.md \
	docs/microscope.md \
	docs/migrating.md \
	docs/performance.md \
	docs/prometheus.md \
	docs/protocol.md \
	docs/records.md \
	docs/regions.md \
	docs/report.md \
	docs/security.md \
	docs/service.md \
	docs/sets.md \
	docs/stacks.md \
	docs/testing.md \
	docs/top.md \
	docs/top.svg
