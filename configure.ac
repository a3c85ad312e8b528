AC_PREREQ([2.69])
AC_INIT([hpcd], [0.2.0])
AC_CONFIG_SRCDIR([daemon/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
PKG_PROG_PKG_CONFIG

AC_DEFUN([HPCD_MISSING],
  [AC_MSG_ERROR([$1 is missing; install $2 (Debian) or $3 (RHEL), or run ./quickstart])])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd >= 247], [],
  [HPCD_MISSING([libsystemd 247 or later], [libsystemd-dev], [systemd-devel])])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.13], [],
  [HPCD_MISSING([jansson 2.13 or later], [libjansson-dev], [jansson-devel])])
AC_CHECK_LIB([pfm], [pfm_get_os_event_encoding], [AC_SUBST([PFM_LIBS], [-lpfm])],
  [HPCD_MISSING([libpfm4], [libpfm4-dev], [libpfm-devel])])
AC_CHECK_DECL([PERF_COUNT_SW_CGROUP_SWITCHES], [],
  [HPCD_MISSING([perf_event.h of Linux 5.14 or later], [linux-libc-dev], [kernel-headers])],
  [#include <linux/perf_event.h>])

dnl Only libbpf's headers are needed here: hpcd opens the library itself, if it loads a program.
AC_ARG_WITH([bpf], [AS_HELP_STRING([--without-bpf],
  [leave out the BPF engine (default: build it if clang and libbpf are there)])])
AC_ARG_VAR([CLANG], [the compiler for BPF programs])
AS_IF([test "$with_bpf" = no], [bpf_lacks="--without-bpf"], [
  PKG_CHECK_MODULES([LIBBPF], [libbpf >= 1.0], [],
    [bpf_lacks="needs libbpf 1.0 or later: libbpf-dev on Debian, libbpf-devel on RHEL"])
  AC_CHECK_PROGS([CLANG], [clang], [false])
  AC_MSG_CHECKING([whether $CLANG compiles for BPF])
  AS_IF([echo 'long f(long *p) { return __sync_fetch_and_sub(p, 1); }' |
      $CLANG -target bpf -mcpu=v3 -O2 -x c -c -o conftest.o - 2>&AS_MESSAGE_LOG_FD],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no]); bpf_lacks="${bpf_lacks:+$bpf_lacks; and }needs clang 12 or later"])
  AS_IF([test "$with_bpf" = yes && test -n "$bpf_lacks"],
    [AC_MSG_ERROR([the BPF engine $bpf_lacks])],
    [test -n "$bpf_lacks"], [AC_MSG_WARN([building without the BPF engine, which $bpf_lacks])])])
AM_CONDITIONAL([HAVE_BPF], [test -z "$bpf_lacks"])
AS_IF([test -n "$bpf_lacks"], [have_bpf="no ($bpf_lacks)"], [
  have_bpf=yes
  AC_SEARCH_LIBS([dlopen], [dl])
  dnl clang knows of no system headers for BPF, so it is given those of the real target.
  BPF_CPPFLAGS=$($CC $CPPFLAGS -E -v -x c /dev/null 2>&1 |
    sed -n '/^#include </,/^End/s/^ \(.*\)/-idirafter \1/p' | tr '\n' ' ')])
AC_SUBST([BPF_CPPFLAGS])
AC_ARG_WITH([zstd], [AS_HELP_STRING([--without-zstd], [neither compress logs nor read such logs])])
have_zstd=no
AS_IF([test "$with_zstd" != no],
  [PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4], [have_zstd=yes],
    [AS_IF([test "$with_zstd" = yes], [HPCD_MISSING([libzstd], [libzstd-dev], [libzstd-devel])])])])
AM_CONDITIONAL([HAVE_ZSTD], [test "$have_zstd" = yes])

AC_ARG_WITH([libdw], [AS_HELP_STRING([--without-libdw], [neither unwind stacks nor name their functions])])
have_libdw=no
AS_IF([test "$with_libdw" != no],
  [PKG_CHECK_MODULES([LIBDW], [libdw >= 0.170 libelf], [have_libdw=yes],
    [AS_IF([test "$with_libdw" = yes], [HPCD_MISSING([libdw], [libdw-dev], [elfutils-devel])])])])
AM_CONDITIONAL([HAVE_LIBDW], [test "$have_libdw" = yes])

AC_ARG_WITH([sqlite], [AS_HELP_STRING([--without-sqlite], [leave out hpcctl usage])])
have_sqlite=no
AS_IF([test "$with_sqlite" != no],
  [PKG_CHECK_MODULES([SQLITE], [sqlite3 >= 3.31], [have_sqlite=yes],
    [AS_IF([test "$with_sqlite" = yes],
      [HPCD_MISSING([SQLite], [libsqlite3-dev], [sqlite-devel])])])])
AM_CONDITIONAL([HAVE_SQLITE], [test "$have_sqlite" = yes])

dnl Only its header is needed here: hpcd opens the library if the endpoint is turned on.
AC_ARG_WITH([microhttpd],
  [AS_HELP_STRING([--without-microhttpd], [leave out the endpoint for Prometheus])])
have_microhttpd=no
AS_IF([test "$with_microhttpd" != no],
  [PKG_CHECK_MODULES([MICROHTTPD], [libmicrohttpd >= 0.9.71],
    [have_microhttpd=yes; AC_SEARCH_LIBS([dlopen], [dl])],
    [AS_IF([test "$with_microhttpd" = yes],
      [HPCD_MISSING([libmicrohttpd], [libmicrohttpd-dev], [libmicrohttpd-devel])])])])
AM_CONDITIONAL([HAVE_MICROHTTPD], [test "$have_microhttpd" = yes])

AC_ARG_WITH([ncurses], [AS_HELP_STRING([--without-ncurses], [give hpcctl top only its batch mode])])
have_ncurses=no
AS_IF([test "$with_ncurses" != no],
  [PKG_CHECK_MODULES([NCURSES], [ncursesw >= 6], [have_ncurses=yes],
    [AS_IF([test "$with_ncurses" = yes],
      [HPCD_MISSING([ncursesw], [libncurses-dev], [ncurses-devel])])])])
AM_CONDITIONAL([HAVE_NCURSES], [test "$have_ncurses" = yes])
dnl Its feature macros would apply to every file, and _GNU_SOURCE implies them.
NCURSES_CFLAGS=$(echo "$NCURSES_CFLAGS" | sed -E 's/-D_(DEFAULT|XOPEN|GNU)_SOURCE(=@<:@0-9@:>@+)?//g')

AC_ARG_WITH([java], [AS_HELP_STRING([--without-java],
  [leave out the Java binding (default: build it if there is a JDK)])])
AC_ARG_VAR([JAVA_HOME], [a JDK, version 11 or later])
have_java=no
dnl The build machine's JDK may not suit another kind of machine, so there it must be asked for.
AS_IF([test "$with_java" = yes || { test -z "$with_java" && test "$cross_compiling" = no; }], [
  AC_MSG_CHECKING([for a JDK])
  javac=$(readlink -f "$(command -v javac)" 2>/dev/null)
  for JDK in "$JAVA_HOME" "${javac%/bin/javac}" /usr/lib/jvm/*; do
    AS_IF([test -f "$JDK/include/jni.h" &&
        "$JDK/bin/javac" --release 11 -version >&AS_MESSAGE_LOG_FD 2>&1], [have_java=yes; break])
  done
  AC_MSG_RESULT([$have_java])
  AS_IF([test "$with_java$have_java" = yesno],
    [HPCD_MISSING([a JDK, version 11 or later,], [default-jdk-headless], [java-devel])])])
AC_SUBST([JDK])
AM_CONDITIONAL([HAVE_JAVA], [test "$have_java" = yes])

AC_ARG_WITH([pmu-events], [AS_HELP_STRING([--without-pmu-events],
  [leave out perf's tables of events (default: take them if the kernel's source is there)])])
AC_ARG_VAR([KERNEL_SOURCE],
  [a tree, a tarball or a source RPM of Linux (default: the newest in /usr/src)])
AS_IF([test "$with_pmu_events" = no], [KERNEL_SOURCE= have_pmu_events=no], [
  AS_CASE([$with_pmu_events], [yes|""], [],
    [AC_MSG_ERROR([--with-pmu-events takes no path; use KERNEL_SOURCE=$with_pmu_events])])
  AC_MSG_CHECKING([for the kernel's source])
  AS_IF([test -z "$KERNEL_SOURCE"], [KERNEL_SOURCE=$("$srcdir/etc/tables/unpack")],
    [test -r "$KERNEL_SOURCE"], [KERNEL_SOURCE=$(readlink -f "$KERNEL_SOURCE")],
    [AC_MSG_ERROR([cannot read KERNEL_SOURCE, which is $KERNEL_SOURCE])])
  AC_MSG_RESULT([${KERNEL_SOURCE:-no}])
  have_pmu_events="from $KERNEL_SOURCE"
  AS_IF([test -z "$KERNEL_SOURCE"], [
    remedy="install the newest linux-source package (Debian), or set KERNEL_SOURCE"
    have_pmu_events="no ($remedy)"
    AS_IF([test "$with_pmu_events" = yes],
      [AC_MSG_ERROR([the kernel's source is missing; $remedy])])])])
AM_CONDITIONAL([HAVE_PMU_EVENTS], [test -n "$KERNEL_SOURCE"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes],
  [AC_SUBST([SANITIZER_FLAGS],
    ["-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])])

dnl For the tests only. "make check" fails, and says why, if either is missing.
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_ARG_VAR([PYTHON], [a Python 3 that has pytest])
AC_CACHE_CHECK([for a Python with pytest], [ac_cv_path_PYTHON],
  [AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
    [AS_IF(["$ac_path_PYTHON" -c 'import pytest' 2>/dev/null],
      [ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:])],
    [ac_cv_path_PYTHON=python3], [/usr/bin$PATH_SEPARATOR$PATH])])
PYTHON=$ac_cv_path_PYTHON

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_RESULT([
hpcd $PACKAGE_VERSION
  prefix         $prefix
  configuration  $sysconfdir/hpcd/hpcd.conf
  BPF engine     $have_bpf
  event tables   $have_pmu_events
  zstd logs      $have_zstd
  symbols        $have_libdw
  Prometheus     $have_microhttpd
  live top       $have_ncurses
  hpcctl usage   $have_sqlite
  Java binding   $have_java
  sanitizers     ${enable_sanitizers:-no}
  unit tests     $have_cmocka
])
