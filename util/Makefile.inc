libcommon_a_SOURCES += \
	util/budget.h \
	util/buffer.c util/buffer.h \
	util/cgroupfs.c util/cgroupfs.h \
	util/clock.h \
	util/cpuset.c util/cpuset.h \
	util/digits.h \
	util/error.c util/error.h \
	util/file.c util/file.h \
	util/json.c util/json.h \
	util/json_write.c util/json_write.h \
	util/macro.h \
	util/map.c util/map.h \
	util/random.c util/random.h \
	util/site_config.c util/site_config.h \
	util/statements.c util/statements.h \
	util/text.c util/text.h \
	util/units.c util/units.h \
	util/zstd/zstd.h

# In the programs alone: it takes the place of malloc().
hpcd_SOURCES += util/memory.c util/memory.h
hpcctl_SOURCES += util/memory.c util/memory.h
