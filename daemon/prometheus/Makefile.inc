libdaemon_a_SOURCES += \
	daemon/prometheus/endpoint.c daemon/prometheus/endpoint.h \
	daemon/prometheus/exposition.c daemon/prometheus/exposition.h \
	daemon/prometheus/figures.c daemon/prometheus/figures.h \
	daemon/prometheus/finished.c daemon/prometheus/finished.h \
	daemon/prometheus/health.c daemon/prometheus/health.h \
	daemon/prometheus/http.h \
	daemon/prometheus/page.c daemon/prometheus/page.h \
	daemon/prometheus/port.c daemon/prometheus/port.h

if HAVE_MICROHTTPD
libdaemon_a_SOURCES += daemon/prometheus/http.c
else
libdaemon_a_SOURCES += daemon/prometheus/http_absent.c
endif
AM_CPPFLAGS += $(MICROHTTPD_CFLAGS)

dist_unit_DATA += systemd/hpcd-metrics.socket

if HAVE_CMOCKA
unit_tests += tests/unit/test_metrics
tests_unit_test_metrics_LDADD = $(unit_libs)
endif
