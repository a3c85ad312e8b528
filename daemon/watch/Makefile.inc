libdaemon_a_SOURCES += \
	daemon/watch/accumulator.c daemon/watch/accumulator.h \
	daemon/watch/accumulator_state.c \
	daemon/watch/attachment.c daemon/watch/attachment.h \
	daemon/watch/audit.c daemon/watch/audit.h \
	daemon/watch/binding.c daemon/watch/binding.h \
	daemon/watch/cost.c daemon/watch/cost.h \
	daemon/watch/describe.c \
	daemon/watch/governor.c daemon/watch/governor.h \
	daemon/watch/look_plan.c \
	daemon/watch/look_queue.c \
	daemon/watch/looks.c daemon/watch/looks.h daemon/watch/looks_private.h \
	daemon/watch/lost.c daemon/watch/lost.h \
	daemon/watch/measurements.c daemon/watch/measurements.h \
	daemon/watch/measurements_state.c \
	daemon/watch/paused.c daemon/watch/paused.h \
	daemon/watch/publish.c \
	daemon/watch/quick_tick.c daemon/watch/quick_tick.h \
	daemon/watch/slot.c \
	daemon/watch/steps.c daemon/watch/steps.h \
	daemon/watch/subject.h \
	daemon/watch/target.c \
	daemon/watch/tick.c \
	daemon/watch/tick_driver.c daemon/watch/tick_driver.h \
	daemon/watch/times.c daemon/watch/times.h \
	daemon/watch/watch.c daemon/watch/watch.h \
	daemon/watch/watch_private.h
