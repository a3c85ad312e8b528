check_PROGRAMS += tests/library/caller
tests_library_caller_SOURCES = \
	tests/library/caller.c tests/library/caller.h \
	tests/library/control_steps.c \
	tests/library/counter_steps.c
tests_library_caller_LDADD = libhpcd.so.1.0.0 $(JANSSON_LIBS)

check-e2e: tests/library/caller

if HAVE_CMOCKA
unit_tests += tests/unit/test_userpage
tests_unit_test_userpage_LDADD = $(unit_libs)
endif
