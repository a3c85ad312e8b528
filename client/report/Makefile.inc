hpcctl_SOURCES += \
	client/report/address_space.c client/report/address_space.h \
	client/report/array.c client/report/array.h \
	client/report/brief.c client/report/brief.h \
	client/report/catalog.c client/report/catalog.h \
	client/report/charts.c client/report/charts.h \
	client/report/check.c client/report/check.h \
	client/report/comparable.c \
	client/report/comparison.c client/report/comparison.h \
	client/report/figures.c client/report/figures.h \
	client/report/findings.c client/report/findings.h \
	client/report/findings_allocation.c \
	client/report/findings_cpus.c \
	client/report/findings_gpus.c \
	client/report/findings_io.c \
	client/report/findings_ipc.c \
	client/report/findings_memory.c \
	client/report/findings_phases.c \
	client/report/findings_ranks.c \
	client/report/findings_waits.c \
	client/report/flame.c client/report/flame.h \
	client/report/frame_rules.c client/report/frame_rules.h \
	client/report/gpus.c client/report/gpus.h \
	client/report/hostlist.c client/report/hostlist.h \
	client/report/html.c client/report/html.h \
	client/report/images.c client/report/images.h \
	client/report/layout.c client/report/layout.h \
	client/report/layout_array.c \
	client/report/layout_comparison.c \
	client/report/layout_ranks.c \
	client/report/layout_resources.c \
	client/report/listing.c client/report/listing.h \
	client/report/measured.c client/report/measured.h \
	client/report/measures.c client/report/measures.h \
	client/report/memory.c client/report/memory.h \
	client/report/node_figures.c client/report/node_figures.h \
	client/report/node_metric.c client/report/node_metric.h \
	client/report/nodes.c client/report/nodes.h \
	client/report/notes.c \
	client/report/origin.c client/report/origin.h \
	client/report/page.c client/report/page.h \
	client/report/parts.c \
	client/report/placement.c client/report/placement.h \
	client/report/profile.c client/report/profile.h \
	client/report/programs.c client/report/programs.h \
	client/report/ranks.c client/report/ranks.h client/report/ranks_json.c \
	client/report/report.c client/report/report.h \
	client/report/roofline.c client/report/roofline.h client/report/roofline_chart.c \
	client/report/runs.c client/report/runs.h \
	client/report/sandbox.c client/report/sandbox.h \
	client/report/scheduler.c client/report/scheduler.h \
	client/report/screen.c client/report/screen.h \
	client/report/sizing.c client/report/sizing.h \
	client/report/spent.c client/report/spent.h \
	client/report/stacks.c client/report/stacks.h \
	client/report/stream_totals.c client/report/stream_totals.h \
	client/report/suggest.c client/report/suggest.h \
	client/report/symbols.c client/report/symbols.h \
	client/report/thresholds.c client/report/thresholds.h \
	client/report/time_chart.c client/report/time_chart.h \
	client/report/timeline.c client/report/timeline.h \
	client/report/topdown.c client/report/topdown.h \
	client/report/unwind.c client/report/unwind.h

if HAVE_LIBDW
hpcctl_SOURCES += client/report/libdw.c client/report/libdw_rules.c
else
hpcctl_SOURCES += client/report/no_libdw.c
endif
AM_CPPFLAGS += $(LIBDW_CFLAGS)
hpcctl_LDADD += $(LIBDW_LIBS) -lm

nodist_hpcctl_SOURCES = client/report/page_style.c
client/report/page_style.c: $(srcdir)/client/report/page.css Makefile
	$(AM_V_GEN)$(MKDIR_P) client/report && { \
		echo 'const char *const page_style[] = {'; \
		sed 's/[\\"?]/\\&/g; s/.*/"&\\n",/' $(srcdir)/client/report/page.css; \
		echo '0};'; } > $@
CLEANFILES += client/report/page_style.c
EXTRA_DIST += client/report/page.css etc/report.conf
