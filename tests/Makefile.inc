# At a fixed address, for breakpoints, and with no sanitizer's threads or faults to count.
check_PROGRAMS = tests/workload
tests_workload_SOURCES = tests/workload.c
tests_workload_CFLAGS = $(WARNINGS) -pthread -fno-pie
tests_workload_LDFLAGS = -no-pie

check_PROGRAMS += tests/regions
tests_regions_LDADD = libhpcd.a libpmu.a libcommon.a $(PFM_LIBS) $(JANSSON_LIBS)

# The tests leave nothing in the source tree, which may be read-only or another user's.
TEST_ENVIRONMENT = PYTHONDONTWRITEBYTECODE=1 HPCD="$(abs_builddir)/hpcd" \
	HPCCTL="$(abs_builddir)/hpcctl" HPCD_WORKLOAD="$(abs_builddir)/tests/workload" \
	HPCD_PMU_EVENTS="$(abs_builddir)/pmu-events"

if HAVE_CMOCKA
unit_tests = \
	tests/unit/test_affinity \
	tests/unit/test_cgroup_ring \
	tests/unit/test_bound \
	tests/unit/test_buffer \
	tests/unit/test_config \
	tests/unit/test_constraints \
	tests/unit/test_cpuset \
	tests/unit/test_sums \
	tests/unit/test_event \
	tests/unit/test_fdstore \
	tests/unit/test_formula \
	tests/unit/test_frame \
	tests/unit/test_give_way \
	tests/unit/test_group \
	tests/unit/test_accumulator \
	tests/unit/test_cgroup_monitor \
	tests/unit/test_accounting \
	tests/unit/test_accounting_cells \
	tests/unit/test_json_write \
	tests/unit/test_looks \
	tests/unit/test_machines \
	tests/unit/test_map \
	tests/unit/test_memory \
	tests/unit/test_phases \
	tests/unit/test_notifier \
	tests/unit/test_plan \
	tests/unit/test_quiet_cpus \
	tests/unit/test_record \
	tests/unit/test_multiplexer \
	tests/unit/test_scale \
	tests/unit/test_sets \
	tests/unit/test_slices \
	tests/unit/test_tables \
	tests/unit/test_terms \
	tests/unit/test_text \
	tests/unit/test_ticker \
	tests/unit/test_time \
	tests/unit/test_units \
	tests/unit/test_watch \
	tests/unit/test_worker
check_PROGRAMS += $(unit_tests)

check_LIBRARIES = tests/unit/libunit.a
tests_unit_libunit_a_SOURCES = \
	tests/unit/fixture.c tests/unit/fixture.h \
	tests/unit/kernel_rig.c tests/unit/kernel_rig.h \
	tests/unit/scripted_pmu.c tests/unit/scripted_pmu.h \
	tests/unit/unit.c tests/unit/unit.h

# libunit.a comes first, so that its scripted PMU takes the place of pmu/kernel.c.
unit_libs = tests/unit/libunit.a libdaemon.a libhpcd.a libpmu.a libcommon.a \
	$(CMOCKA_LIBS) $(SYSTEMD_LIBS) $(PFM_LIBS) $(JANSSON_LIBS)
tests_unit_test_affinity_LDADD = $(unit_libs)
tests_unit_test_bound_LDADD = $(unit_libs)
tests_unit_test_buffer_LDADD = $(unit_libs)
tests_unit_test_config_LDADD = $(unit_libs)
tests_unit_test_constraints_LDADD = $(unit_libs)
tests_unit_test_cpuset_LDADD = $(unit_libs)
tests_unit_test_sums_LDADD = $(unit_libs)
tests_unit_test_event_LDADD = $(unit_libs)
tests_unit_test_fdstore_LDADD = $(unit_libs)
tests_unit_test_formula_LDADD = $(unit_libs)
tests_unit_test_frame_LDADD = $(unit_libs)
tests_unit_test_give_way_LDADD = $(unit_libs)
tests_unit_test_group_LDADD = $(unit_libs)
tests_unit_test_accumulator_LDADD = $(unit_libs)
tests_unit_test_json_write_LDADD = $(unit_libs)
tests_unit_test_looks_LDADD = $(unit_libs)
tests_unit_test_map_LDADD = $(unit_libs)
tests_unit_test_memory_LDADD = $(unit_libs)
tests_unit_test_machines_LDADD = $(unit_libs)
tests_unit_test_notifier_LDADD = $(unit_libs)
tests_unit_test_phases_LDADD = $(unit_libs)
tests_unit_test_plan_LDADD = $(unit_libs)
tests_unit_test_quiet_cpus_LDADD = $(unit_libs)
tests_unit_test_record_LDADD = $(unit_libs)
tests_unit_test_multiplexer_LDADD = $(unit_libs)
tests_unit_test_scale_LDADD = $(unit_libs)
tests_unit_test_sets_LDADD = $(unit_libs)
tests_unit_test_slices_LDADD = $(unit_libs)
tests_unit_test_tables_LDADD = $(unit_libs)
tests_unit_test_terms_LDADD = $(unit_libs)
tests_unit_test_text_LDADD = $(unit_libs)
tests_unit_test_ticker_LDADD = $(unit_libs)
tests_unit_test_time_LDADD = $(unit_libs)
tests_unit_test_units_LDADD = $(unit_libs)
tests_unit_test_watch_LDADD = $(unit_libs)
tests_unit_test_worker_LDADD = $(unit_libs)
# These run on the real kernel.
tests_unit_test_cgroup_ring_LDADD = pmu/kernel.$(OBJEXT) $(unit_libs)
tests_unit_test_cgroup_monitor_LDADD = pmu/kernel.$(OBJEXT) $(unit_libs)
accounting_rig = tests/unit/accounting_rig.c tests/unit/accounting_rig.h
tests_unit_test_accounting_SOURCES = tests/unit/test_accounting.c $(accounting_rig)
tests_unit_test_accounting_LDADD = pmu/kernel.$(OBJEXT) $(unit_libs)
tests_unit_test_accounting_cells_SOURCES = tests/unit/test_accounting_cells.c $(accounting_rig)
tests_unit_test_accounting_cells_LDADD = pmu/kernel.$(OBJEXT) $(unit_libs)
endif

.PHONY: check-programs check-unit check-e2e check-names bench
check-programs: all $(check_PROGRAMS)

# Runs of "make check" that name the same file in CHECK_LOCK take turns on the kernel.
in_turn = $(if $(CHECK_LOCK),flock --close "$(CHECK_LOCK)")
check-local:
	@$(in_turn) $(MAKE) $(AM_MAKEFLAGS) check-unit
	@$(in_turn) $(MAKE) $(AM_MAKEFLAGS) check-e2e

check-unit: $(unit_tests)
	@test -n "$(unit_tests)" || { \
		echo "The unit tests need cmocka: install libcmocka-dev (Debian) or libcmocka-devel" \
			"(RHEL) and configure again, or run ./quickstart check" >&2; exit 1; }
	@failed=; for program in $(unit_tests); do \
		echo "$$program"; ./$$program || failed="$$failed $$program"; \
	done; test -z "$$failed" || { echo "Failed:$$failed" >&2; exit 1; }

# To choose tests: make check-e2e PYTEST_ARGS='-k cgroup'
check-e2e: all tests/workload tests/regions
	@$(PYTHON) -c 'import pytest' 2>/dev/null || { \
		echo "The end-to-end tests need pytest for $(PYTHON): install python3-pytest" \
			"and configure again, or run ./quickstart check" >&2; exit 1; }
	$(TEST_ENVIRONMENT) $(PYTHON) -m pytest -p no:cacheprovider $(srcdir)/tests/e2e $(PYTEST_ARGS)

check-names:
	HPCD_ALL_NAMES=1 $(MAKE) $(AM_MAKEFLAGS) check-e2e PYTEST_ARGS='-s -k test_perf_names.py'

EXTRA_PROGRAMS = tests/bench/flood tests/bench/gaps tests/bench/passes tests/bench/region_calls
tests_bench_region_calls_LDADD = libhpcd.so.1.0.0
EXTRA_PROGRAMS += tests/bench/hpcd-wide
tests_bench_hpcd_wide_SOURCES = tests/bench/wide_kernel.c $(hpcd_SOURCES)
tests_bench_hpcd_wide_LDADD = $(hpcd_LDADD)
wide_wrapped = accounting_new accounting_self_check cgroup_read_cpuset cpuset_read get_nprocs \
	get_nprocs_conf hotplug_listen ioctl kernel_disable kernel_enable kernel_open kernel_read \
	kernel_root object_call sd_event_run
tests_bench_hpcd_wide_LDFLAGS = $(AM_LDFLAGS) $(addprefix $(wrap_flag),$(wide_wrapped))
wrap_flag = -Wl,--wrap=
CLEANFILES += $(EXTRA_PROGRAMS)

bench: all tests/workload $(EXTRA_PROGRAMS)
	$(TEST_ENVIRONMENT) PYTHONPATH=$(srcdir)/tests $(PYTHON) $(srcdir)/tests/bench/run.py $(BENCH_ARGS)

EXTRA_DIST += .clang-format quickstart

# Naming the folder in EXTRA_DIST would also take what has been built in it.
dist-hook:
	tar -C $(srcdir) -cf - --exclude=__pycache__ --exclude='.*_cache' --exclude=.deps \
		--exclude=.dirstamp --exclude='*.[oa]' $(addprefix --exclude=,$(check_PROGRAMS)) tests | \
		tar -C $(distdir) -xf - --skip-old-files
