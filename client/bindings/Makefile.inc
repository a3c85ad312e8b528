# A compiled module suits only one compiler, so the Fortran one is installed as its source.
include_HEADERS += client/bindings/fortran/hpcd.f90

java_sources = \
	client/bindings/java/hpcd/Counters.java \
	client/bindings/java/hpcd/HpcdException.java \
	client/bindings/java/hpcd/Native.java \
	client/bindings/java/hpcd/Region.java \
	client/bindings/java/hpcd/Totals.java \
	client/bindings/java/hpcd/Value.java
EXTRA_DIST += $(java_sources)

examplesdir = $(docdir)/examples
dist_examples_DATA = examples/Sweep.java examples/follow.c examples/sweep.c examples/sweep.f90

# The jar finds its native half beside it, and that finds libhpcd one folder up.
if HAVE_JAVA
jniexecdir = $(pkglibdir)
jniexec_PROGRAMS = libhpcd_jni.so
jniexec_DATA = hpcd.jar
libhpcd_jni_so_SOURCES = client/bindings/java/jni.c
libhpcd_jni_so_CPPFLAGS = $(AM_CPPFLAGS) -isystem $(JDK)/include -isystem $(JDK)/include/linux
libhpcd_jni_so_LDFLAGS = $(AM_LDFLAGS) -shared -Wl,-z,defs -Wl,-rpath,'$$ORIGIN/..'
libhpcd_jni_so_LDADD = libhpcd.so.1.0.0

hpcd.jar: $(java_sources)
	$(AM_V_GEN)rm -rf $@.classes && \
		$(JDK)/bin/javac --release 11 -d $@.classes $(addprefix $(srcdir)/,$(java_sources)) && \
		$(JDK)/bin/jar cf $@ -C $@.classes hpcd && rm -r $@.classes
CLEANFILES += hpcd.jar
endif
