libdaemon_a_SOURCES = \
	daemon/account.c daemon/account.h \
	daemon/allowance.c daemon/allowance.h \
	daemon/config.c daemon/config.h \
	daemon/config_value.c daemon/config_value.h \
	daemon/daemon.c daemon/daemon.h \
	daemon/directory_check.c daemon/directory_check.h \
	daemon/group_lookup.c daemon/group_lookup.h \
	daemon/hash.h \
	daemon/jobs/aftermath.c daemon/jobs/aftermath.h \
	daemon/jobs/checkpoint.c daemon/jobs/checkpoint.h \
	daemon/jobs/discovery.c \
	daemon/jobs/history.c daemon/jobs/history.h \
	daemon/jobs/job.c daemon/jobs/job.h \
	daemon/jobs/job_cgroup.c \
	daemon/jobs/job_owner.c \
	daemon/jobs/job_time.c daemon/jobs/job_time.h \
	daemon/jobs/keeper.c daemon/jobs/keeper.h \
	daemon/jobs/legacy.c daemon/jobs/legacy.h \
	daemon/jobs/lookout.c daemon/jobs/lookout.h \
	daemon/jobs/orphans.c daemon/jobs/orphans.h \
	daemon/jobs/pattern.c daemon/jobs/pattern.h \
	daemon/jobs/pause.c daemon/jobs/pause.h \
	daemon/jobs/registry.c daemon/jobs/registry.h \
	daemon/jobs/replay.c daemon/jobs/replay.h \
	daemon/jobs/resume.c daemon/jobs/resume.h \
	daemon/jobs/search.c daemon/jobs/search.h \
	daemon/jobs/start.c \
	daemon/jobs/statefile.c daemon/jobs/statefile.h \
	daemon/jobs/tenancy.c daemon/jobs/tenancy.h \
	daemon/jobs/uncounted.c daemon/jobs/uncounted.h \
	daemon/jobs/unseen.c daemon/jobs/unseen.h \
	daemon/journal.c daemon/journal.h \
	daemon/node.c daemon/node.h \
	daemon/priority.h \
	daemon/regions/deposit.c \
	daemon/regions/programs.c daemon/regions/programs.h \
	daemon/regions/reader.c daemon/regions/reader.h \
	daemon/regions/remains.c \
	daemon/regions/sheet.c daemon/regions/sheet.h \
	daemon/regions/sheet_state.c \
	daemon/regions/sheet_tell.c \
	daemon/server/caller_cgroup.c daemon/server/caller_cgroup.h \
	daemon/server/connection.c daemon/server/connection.h \
	daemon/server/listener.c daemon/server/listener.h \
	daemon/server/method_counters.c \
	daemon/server/method_events.c \
	daemon/server/method_explain.c \
	daemon/server/method_job.c \
	daemon/server/method_job_counts.c \
	daemon/server/method_job_query.c \
	daemon/server/method_pause.c \
	daemon/server/method_regions.c \
	daemon/server/method_status.c \
	daemon/server/method_watch.c \
	daemon/server/method_watch_start.c \
	daemon/server/methods.c daemon/server/methods.h \
	daemon/server/params.c daemon/server/params.h \
	daemon/server/parcel.c daemon/server/parcel.h \
	daemon/server/policy.c daemon/server/policy.h \
	daemon/server/rights.c daemon/server/rights.h \
	daemon/server/start_stacks.c daemon/server/start_stacks.h \
	daemon/settings.c daemon/settings.h \
	daemon/sink/logdir.c daemon/sink/logdir.h \
	daemon/sink/logfile.c daemon/sink/logfile.h \
	daemon/sink/logpack.c daemon/sink/logpack.h \
	daemon/sink/logwriter.c daemon/sink/logwriter.h \
	daemon/sink/sink.h \
	daemon/sink/subscriber.c daemon/sink/subscriber.h \
	daemon/stacks/drain.c \
	daemon/stacks/rig.c \
	daemon/stacks/roster.c daemon/stacks/roster.h \
	daemon/stacks/sampler.c daemon/stacks/sampler.h \
	daemon/stacks/stacks.c daemon/stacks/stacks.h \
	daemon/stacks/state.h \
	daemon/stacks/summary.c \
	daemon/stacks/survey.c daemon/stacks/survey.h \
	daemon/stacks/tell.c \
	daemon/user.h \
	daemon/watch/audit.c daemon/watch/audit.h \
	daemon/watch/binding.c daemon/watch/binding.h \
	daemon/watch/cost.c daemon/watch/cost.h \
	daemon/watch/crew.c daemon/watch/crew.h \
	daemon/watch/describe.c \
	daemon/watch/fast.c \
	daemon/watch/governor.c daemon/watch/governor.h \
	daemon/watch/ledger.c daemon/watch/ledger.h \
	daemon/watch/lens.c daemon/watch/lens.h \
	daemon/watch/lost.c daemon/watch/lost.h \
	daemon/watch/numbers.c daemon/watch/numbers.h \
	daemon/watch/pacer.c daemon/watch/pacer.h \
	daemon/watch/paused.c daemon/watch/paused.h \
	daemon/watch/publish.c \
	daemon/watch/shortcut.c daemon/watch/shortcut.h \
	daemon/watch/slices.c daemon/watch/slices.h \
	daemon/watch/slot.c \
	daemon/watch/steps.c daemon/watch/steps.h \
	daemon/watch/stream.c daemon/watch/stream.h \
	daemon/watch/target.c \
	daemon/watch/threads.c \
	daemon/watch/tick.c \
	daemon/watch/ticker.c daemon/watch/ticker.h \
	daemon/watch/watch.c daemon/watch/watch.h daemon/watch/watch_private.h \
	daemon/worker.c daemon/worker.h

# In the program alone: it takes the place of malloc().
hpcd_SOURCES += daemon/memory.c
