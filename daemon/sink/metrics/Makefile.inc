libdaemon_a_SOURCES += \
	daemon/sink/metrics/endpoint.c daemon/sink/metrics/endpoint.h \
	daemon/sink/metrics/exposition.c daemon/sink/metrics/exposition.h \
	daemon/sink/metrics/figures.c daemon/sink/metrics/figures.h \
	daemon/sink/metrics/finished.c daemon/sink/metrics/finished.h \
	daemon/sink/metrics/health.c daemon/sink/metrics/health.h \
	daemon/sink/metrics/http.h \
	daemon/sink/metrics/options.c daemon/sink/metrics/options.h \
	daemon/sink/metrics/page.c daemon/sink/metrics/page.h \
	daemon/sink/metrics/port.c daemon/sink/metrics/port.h

if HAVE_MICROHTTPD
libdaemon_a_SOURCES += daemon/sink/metrics/http.c
else
libdaemon_a_SOURCES += daemon/sink/metrics/http_absent.c
endif
AM_CPPFLAGS += $(MICROHTTPD_CFLAGS)

dist_unit_DATA += systemd/hpcd-metrics.socket

if HAVE_CMOCKA
unit_tests += tests/unit/test_metrics
tests_unit_test_metrics_LDADD = $(unit_libs)
endif
