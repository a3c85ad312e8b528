# "make fuzz" builds these programs again, in fuzz/, with clang and these two set for libFuzzer.
FUZZ_DRIVER = tests/fuzz/replay.$(OBJEXT)
FUZZ_LIBS =

FUZZ_TARGETS = config events formulas jobs logs node programs regions requests state tables
FUZZ_SECONDS = 600

if HAVE_CMOCKA
fuzz_programs = tests/fuzz/fuzz-hpcd tests/fuzz/fuzz-hpcctl
check_PROGRAMS += $(fuzz_programs)

tests_fuzz_fuzz_hpcd_SOURCES = \
	tests/fuzz/audit.c tests/fuzz/audit.h \
	tests/fuzz/config.c \
	tests/fuzz/events.c \
	tests/fuzz/formulas.c \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/model.c tests/fuzz/model.h \
	tests/fuzz/node.c \
	tests/fuzz/regions.c \
	tests/fuzz/requests.c \
	tests/fuzz/rig.c tests/fuzz/rig.h \
	tests/fuzz/ring.c tests/fuzz/ring.h \
	tests/fuzz/schedules.c \
	tests/fuzz/state.c \
	tests/fuzz/store.c tests/fuzz/store.h \
	tests/fuzz/tables.c \
	tests/fuzz/targets.c tests/fuzz/targets.h
EXTRA_tests_fuzz_fuzz_hpcd_SOURCES = tests/fuzz/engine.c tests/fuzz/replay.c
fuzz_wrapped = cgroupfs_open fdatasync fstatfs fsync getgrnam_r getsockopt hotplug_listen \
	inotify_init1 ioctl journal_write kernel_open proc_leader sets_load syscall fdstore_available \
	fdstore_open_all fdstore_remove fdstore_add file_read gpu_helper_ask looks_busy node_root
fuzz_wrap = -Wl,--wrap=
tests_fuzz_fuzz_hpcd_LDFLAGS = $(AM_LDFLAGS) $(addprefix $(fuzz_wrap),$(fuzz_wrapped))
tests_fuzz_fuzz_hpcd_LDADD = $(FUZZ_DRIVER) client/report/thresholds.$(OBJEXT) $(unit_libs) \
	$(FUZZ_LIBS)

tests_fuzz_fuzz_hpcctl_SOURCES = \
	tests/fuzz/commands.c tests/fuzz/commands.h \
	tests/fuzz/fuzz.c \
	tests/fuzz/jobs.c \
	tests/fuzz/logs.c \
	tests/fuzz/programs.c
tests_fuzz_fuzz_hpcctl_LDFLAGS = $(AM_LDFLAGS) \
	$(addprefix $(fuzz_wrap),sandbox_receive sandbox_start sandbox_stop slurm_run)
tests_fuzz_fuzz_hpcctl_DEPENDENCIES = $(FUZZ_DRIVER) tests/unit/unit.$(OBJEXT) hpcctl
tests_fuzz_fuzz_hpcctl_LDADD = $(FUZZ_DRIVER) tests/unit/unit.$(OBJEXT) \
	$(filter-out client/cmd/main.$(OBJEXT) util/memory.$(OBJEXT),$(hpcctl_OBJECTS)) \
	$(hpcctl_LDADD) $(CMOCKA_LIBS) $(FUZZ_LIBS)
endif

.PHONY: check-fuzz fuzz
check-local: $(if $(fuzz_programs),check-fuzz)

check-fuzz: $(fuzz_programs)
	@for target in $(FUZZ_TARGETS) schedules; do \
		case $$target in jobs | logs | programs) program=hpcctl ;; *) program=hpcd ;; esac; \
		tests/fuzz/fuzz-$$program $$target $(srcdir)/tests/fuzz/corpus/$$target/* || exit; \
	done

fuzz:
	$(srcdir)/tests/fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)
