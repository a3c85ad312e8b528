hpcctl_SOURCES += \
	client/selftest/checks.c client/selftest/checks.h \
	client/selftest/gauges.c client/selftest/gauges.h \
	client/selftest/judge.c client/selftest/judge.h \
	client/selftest/kernels.c client/selftest/kernels.h \
	client/selftest/loops.h client/selftest/loops_aarch64.c client/selftest/loops_x86_64.c \
	client/selftest/node.c client/selftest/node.h \
	client/selftest/peaks.c client/selftest/peaks.h \
	client/selftest/record.c client/selftest/record.h \
	client/selftest/runner.c client/selftest/runner.h \
	client/selftest/trial.c client/selftest/trial.h
