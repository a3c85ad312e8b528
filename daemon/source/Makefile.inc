libdaemon_a_SOURCES += \
	daemon/source/cgroup_table.h \
	daemon/source/claim.h \
	daemon/source/cursor.h \
	daemon/source/engine.c daemon/source/engine.h \
	daemon/source/event_permission.c daemon/source/event_permission.h \
	daemon/source/execs.c daemon/source/execs.h \
	daemon/source/flaw.c daemon/source/flaw.h \
	daemon/source/foreign.c daemon/source/foreign.h \
	daemon/source/foreign_event.h \
	daemon/source/hotplug.c daemon/source/hotplug.h \
	daemon/source/multiplexer.c daemon/source/multiplexer.h \
	daemon/source/mux_state.c daemon/source/mux_state.h \
	daemon/source/phases.c daemon/source/phases.h \
	daemon/source/plan_cache.c daemon/source/plan_cache.h \
	daemon/source/quiet_cpus.c daemon/source/quiet_cpus.h \
	daemon/source/scheduler.c daemon/source/scheduler.h \
	daemon/source/scope.c daemon/source/scope.h \
	daemon/source/source.c daemon/source/source.h \
	daemon/source/source_note.c daemon/source/source_note.h \
	daemon/source/switches.c daemon/source/switches.h \
	daemon/source/task_event.h
