# For RHEL 9.2 or later, with CodeReady Builder: rpmbuild -tb hpcd-VERSION.tar.gz
# Set KERNEL_SOURCE to the kernel's source RPM for that, or build --without pmu_events.
# It uses no macros but rpm's own, so that it can also be built and checked on Debian.
%bcond_without check
%bcond_without java
%bcond_without pmu_events
%{!?_vpath_builddir:%global _vpath_builddir build/rpm}
%global _configure "$source/configure"
%global units hpcd.socket hpcd-metrics.socket hpcd.service hpcd-gpu.socket hpcd-gpu.service hpcd-archive.socket hpcd-archive.service

Name:           hpcd
Version:        0.2.0
Release:        1%{?dist}
Summary:        Performance counter daemon for jobs, cgroups and nodes
License:        MIT
Source0:        hpcd-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  clang
BuildRequires:  gcc
BuildRequires:  libpfm-devel
BuildRequires:  make
BuildRequires:  pkgconfig(jansson) >= 2.13
BuildRequires:  pkgconfig(libbpf) >= 1.0
BuildRequires:  pkgconfig(libdw)
BuildRequires:  pkgconfig(libmicrohttpd) >= 0.9.71
BuildRequires:  pkgconfig(libsystemd) >= 247
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  pkgconfig(ncursesw)
BuildRequires:  pkgconfig(sqlite3) >= 3.31
%if %{with check}
BuildRequires:  pkgconfig(cmocka)
%endif
%if %{with java}
BuildRequires:  java-devel >= 1:11
%endif

Requires:       hpcctl%{?_isa} = %{version}-%{release}
# These are opened with dlopen(), which rpm cannot see.
Requires:       libbpf.so.1()(64bit)
Requires:       libmicrohttpd.so.12()(64bit)
Recommends:     hpcd-pmu-events
Requires(post): systemd >= 247
Requires(preun): systemd
Requires(postun): systemd

%description
hpcd counts a process tree, a cgroup, a batch job or the whole node, and
streams the samples to a log and to subscribers. Ordinary users can count
their own work through it, even where the kernel shuts them out.

This package is for compute nodes. It has the daemon, its units, and hooks for
Slurm and Flux.

%package -n hpcctl
Summary:        Reports of how batch jobs ran, and the client of hpcd
# This is opened with dlopen().
Requires:       libstdc++.so.6()(64bit)
Conflicts:      hpcd < 0.2.0

%description -n hpcctl
hpcctl tells a job's owner how well the job ran and what to change, and tells
administrators what a cluster's jobs have used and wasted.

This package is all that a login node needs. It has hpcctl, the manual, and the
files for Prometheus and Grafana, and no daemon.

%if %{with pmu_events}
%package pmu-events
Summary:        Perf's tables of hardware events and metrics, for hpcd
License:        GPL-2.0-only
BuildArch:      noarch

%description pmu-events
With these tables, hpcd knows the names of each x86-64 and arm64 processor's
events and metrics as perf does. They are taken unchanged from Linux's source.
%endif

%package libs
Summary:        Library for a program's own performance counters

%description libs
libhpcd lets a program read its own performance counters, time and count its
own named regions, and control the daemon hpcd.

%package devel
Summary:        Development files for libhpcd
Requires:       hpcd-libs%{?_isa} = %{version}-%{release}

%description devel
The C header, the Fortran module's source and the man pages of libhpcd.

%if %{with java}
%package java
Summary:        Java binding for libhpcd
Requires:       hpcd-libs%{?_isa} = %{version}-%{release}

%description java
The jar of libhpcd, for Java 11 or later, and its native half.
%endif

%prep
%setup -q

%build
source=$PWD
mkdir -p %{_vpath_builddir}
cd %{_vpath_builddir}
# By name, so that a missing library stops the build and does not just drop a feature.
%configure --docdir=%{_docdir}/hpcd --with-bpf --with-zstd --with-libdw --with-microhttpd \
    --with-ncurses --with-sqlite --with-java=%{?with_java:yes}%{!?with_java:no} \
    --with-pmu-events=%{?with_pmu_events:yes}%{!?with_pmu_events:no}
%make_build

%install
%make_install -C %{_vpath_builddir}
# A scheduler drains a node whose hook is missing, and rpm erases every file but a ghost that is
# also configuration. So the package holds copies, which its script puts in place.
cp -a %{buildroot}%{_sysconfdir}/hpcd/hooks %{buildroot}%{_datadir}/hpcd/launchers
# These are listed only so that an upgrade from 0.1.0 does not erase them.
touch %{buildroot}%{_sysconfdir}/hpcd/hooks/pbs-prologue \
    %{buildroot}%{_sysconfdir}/hpcd/hooks/pbs-epilogue

%check
%if %{with check}
%make_build -C %{_vpath_builddir} check-unit
%endif

%post
for launcher in %{_datadir}/hpcd/launchers/*; do
    hook=%{_sysconfdir}/hpcd/hooks/${launcher##*/}
    # A file that is there is the site's, unless it is a hook of 0.1.0 as that was shipped.
    case $([ ! -e "$hook" ] || cksum <"$hook" | cut -d' ' -f1) in
    "" | 2242434783 | 4266046946 | 3528491818 | 2243587863 | 2319733171)
        cp "$launcher" "$hook.new" && chmod 755 "$hook.new" && mv "$hook.new" "$hook"
        ;;
    esac
done
systemd-sysusers hpcd.conf || :
systemd-tmpfiles --create hpcd.conf || :
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset hpcd.service || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable %{units} || :
    if [ -d /run/systemd/system ]; then
        systemctl stop %{units} || :
    fi
fi

%postun
# An upgrade restarts the service and never stops it, which would close every job's counters.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart hpcd.service || :
    fi
fi

%files
%dir %{_sysconfdir}/hpcd/hooks
%dir %{_sysconfdir}/hpcd/sets
%config(noreplace) %{_sysconfdir}/hpcd/hpcd.conf
%ghost %config(noreplace) %{_sysconfdir}/hpcd/hooks/*
%{_sbindir}/hpcd
%{_sbindir}/hpcd-gpu
%{_prefix}/lib/systemd/system/hpcd*
%{_prefix}/lib/sysusers.d/hpcd.conf
%{_prefix}/lib/tmpfiles.d/hpcd.conf
%{_datadir}/hpcd/hooks
%{_datadir}/hpcd/launchers
%{_mandir}/man8/*

%files -n hpcctl
%license LICENSE
%doc %{_docdir}/hpcd
%dir %{_sysconfdir}/hpcd
%dir %{_sysconfdir}/hpcd/hpcd.conf.d
%config(noreplace) %{_sysconfdir}/hpcd/report.conf
%{_bindir}/hpcctl
%{_datadir}/bash-completion
%dir %{_datadir}/hpcd
%{_datadir}/hpcd/grafana
%{_datadir}/hpcd/prometheus
%{_mandir}/man[15]/*

%if %{with pmu_events}
%files pmu-events
%dir %{_datadir}/hpcd
%dir %{_datadir}/hpcd/pmu-events
%license %{_datadir}/hpcd/pmu-events/COPYING
%{_datadir}/hpcd/pmu-events/NOTICE
%{_datadir}/hpcd/pmu-events/arch
%endif

%files libs
%license LICENSE
%{_libdir}/libhpcd.so.1*

%files devel
%{_includedir}/hpcd.f90
%{_includedir}/hpcd.h
%{_libdir}/libhpcd.so
%{_libdir}/pkgconfig/libhpcd.pc
%{_mandir}/man3/*

%if %{with java}
%files java
%{_libdir}/hpcd
%endif

%changelog
* Fri Jan 01 2027 The hpcd authors <hpcd@example.org> - 0.2.0-1
- See CHANGELOG.md.
- hpcctl and the manual are in a package of their own, for login nodes.
- The new package hpcd-pmu-events has perf's tables of events.

* Wed Dec 30 2026 The hpcd authors <hpcd@example.org> - 0.1.0-1
- First release.
