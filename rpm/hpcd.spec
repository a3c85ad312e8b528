# For RHEL 9.2 or later, with CodeReady Builder: rpmbuild -tb hpcd-VERSION.tar.gz
# It uses no macros but rpm's own, so that it can also be built and checked on Debian.
%bcond_without check
%{!?_vpath_builddir:%global _vpath_builddir build/rpm}
%{!?java_home:%global java_home /usr/lib/jvm/java-17}
%global _configure "$source/configure"
%global units hpcd.socket hpcd-metrics.socket hpcd.service

Name:           hpcd
Version:        0.1.0
Release:        1%{?dist}
Summary:        Performance counter daemon for jobs, cgroups and nodes
License:        MIT
Source0:        hpcd-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  clang
BuildRequires:  gcc
BuildRequires:  java-17-openjdk-devel
BuildRequires:  libpfm-devel
BuildRequires:  make
BuildRequires:  pkgconfig(jansson) >= 2.14
BuildRequires:  pkgconfig(libbpf) >= 1.0
BuildRequires:  pkgconfig(libdw)
BuildRequires:  pkgconfig(libmicrohttpd) >= 0.9.71
BuildRequires:  pkgconfig(libsystemd) >= 252
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  pkgconfig(ncursesw)
%if %{with check}
BuildRequires:  pkgconfig(cmocka)
%endif

# These are opened with dlopen(), which rpm cannot see.
Requires:       libbpf.so.1()(64bit)
Requires:       libmicrohttpd.so.12()(64bit)
Requires:       libstdc++.so.6()(64bit)
Requires(post): systemd >= 252
Requires(preun): systemd
Requires(postun): systemd

%description
hpcd counts a process tree, a cgroup, a batch job or the whole node, and
streams the samples to a log and to subscribers. Ordinary users can count
their own work through it, even where the kernel shuts them out.

This package has the daemon, its client hpcctl, hooks for Slurm, OpenPBS and
Flux, and the manual.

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

%package java
Summary:        Java binding for libhpcd
Requires:       hpcd-libs%{?_isa} = %{version}-%{release}

%description java
The jar of libhpcd, for Java 11 or later, and its native half.

%prep
%setup -q

%build
source=$PWD
mkdir -p %{_vpath_builddir}
cd %{_vpath_builddir}
# By name, so that a missing library stops the build and does not just drop a feature.
%configure --docdir=%{_docdir}/hpcd --with-bpf --with-zstd --with-libdw --with-microhttpd \
    --with-ncurses --with-java JAVA_HOME=%{java_home}
%make_build

%install
%make_install -C %{_vpath_builddir}

%check
%if %{with check}
%make_build -C %{_vpath_builddir} check-unit
%endif

%post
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
%license LICENSE
%doc %{_docdir}/hpcd
%dir %{_sysconfdir}/hpcd
%dir %{_sysconfdir}/hpcd/hooks
%dir %{_sysconfdir}/hpcd/sets
%config(noreplace) %{_sysconfdir}/hpcd/*.conf
%config(noreplace) %{_sysconfdir}/hpcd/hooks/*
%{_bindir}/hpcctl
%{_sbindir}/hpcd
%{_prefix}/lib/systemd/system/hpcd*
%{_prefix}/lib/sysusers.d/hpcd.conf
%{_prefix}/lib/tmpfiles.d/hpcd.conf
%{_datadir}/bash-completion
%{_datadir}/hpcd
%{_mandir}/man[158]/*

%files libs
%license LICENSE
%{_libdir}/libhpcd.so.1*

%files devel
%{_includedir}/hpcd.f90
%{_includedir}/hpcd.h
%{_libdir}/libhpcd.so
%{_libdir}/pkgconfig/libhpcd.pc
%{_mandir}/man3/*

%files java
%{_libdir}/hpcd

%changelog
* Wed Dec 30 2026 The hpcd authors <hpcd@example.org> - 0.1.0-1
- First release.
