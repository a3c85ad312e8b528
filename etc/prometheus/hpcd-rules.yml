# Each job's figures across its nodes. They need "metrics_jobs = yes" in hpcd.conf.
groups:
  - name: hpcd-jobs
    rules:
      # A run's counters start at 0, so their values are its totals, with whatever it did before
      # its first scrape. Runs that have just ended are in the sum, as after a requeue.
      - record: jobid:hpcd_job_events:sum
        expr: sum by (cluster, jobid, event) (hpcd_job_events_total)
      - record: jobid:hpcd_job_cpu_seconds:sum
        expr: |
          sum by (cluster, jobid) (
            hpcd_job_event_seconds_total{event="task-clock"}
              or hpcd_job_missed_cpu_seconds
                and ignoring (event) hpcd_job_event_seconds_total{event="task-clock"}
          )
      - record: jobid:hpcd_job_memory_peak_bytes:max
        expr: max by (cluster, jobid) (hpcd_job_memory_peak_bytes)
      - record: jobid:hpcd_job_complete:min
        expr: min by (cluster, jobid) (hpcd_job_complete)
      - record: jobid:hpcd_job_event_coverage_ratio:min
        expr: min by (cluster, jobid, event) (hpcd_job_event_coverage_ratio)

      # The rest are of running jobs.
      - record: jobid:hpcd_job_nodes:count
        expr: count by (cluster, jobid) (hpcd_job_running == 1)
      - record: jobid:hpcd_job_cpus:sum
        expr: sum by (cluster, jobid) (hpcd_job_cpus and hpcd_job_running == 1)
      # 1 for each node of a job, with its user's name or else number. A node whose series vanish
      # in the middle of a run stays here, for as long as the job runs on others.
      - record: instance:hpcd_job_user:info
        expr: |
          max by (cluster, instance, jobid, user) (
            label_replace(
              label_replace(hpcd_job_info, "user", "$1", "uid", "(.+)"),
              "user", "$1", "label_user", "(.+)"
            ) and on (cluster, instance, jobid, run) hpcd_job_running == 1
            or on (cluster, instance, jobid) hpcd_job_running == 1
          ) or (
            instance:hpcd_job_user:info
              unless on (cluster, instance, jobid) hpcd_job_running
              and on (cluster, jobid) jobid:hpcd_job_nodes:count
          )
      # The same for the one node on which the job started first.
      - record: jobid:hpcd_job_user:info
        expr: |
          instance:hpcd_job_user:info and on (cluster, instance, jobid)
            bottomk by (cluster, jobid) (
              1, hpcd_job_start_time_seconds and hpcd_job_running == 1 or hpcd_job_running == 1
            )
      # For how long none of its nodes has made progress. A suspension is no stall.
      - record: jobid:hpcd_job_stalled_seconds:min
        expr: |
          min by (cluster, jobid) (hpcd_job_time_stalled_seconds)
            unless on (cluster, jobid) delta(hpcd_job_suspended_seconds[15m]) > 0

      # Counters move at hpcd's ticks and not at scrapes, so rate() wobbles, and it is too low while
      # a job is younger than the window. The time that the same ticks cover has both faults too,
      # and a quotient of the two has neither. delta() stretches the two alike; rate() may not.
      - record: instance:hpcd_job_elapsed_seconds:delta5m
        expr: |
          delta(hpcd_job_elapsed_seconds_total[5m]) > 0
            and resets(hpcd_job_elapsed_seconds_total[5m]) == 0
            and hpcd_job_running == 1
      # An event that was unknown at some scrape in the window, as in a pause, has no rate.
      - record: instance:hpcd_job_events:rate5m
        expr: |
          delta(hpcd_job_events_total[5m])
            / ignoring (event) group_left instance:hpcd_job_elapsed_seconds:delta5m
          and count_over_time(hpcd_job_events_total[5m])
            == ignoring (event) group_left count_over_time(hpcd_job_elapsed_seconds_total[5m])
      - record: instance:hpcd_job_busy_cpus:rate5m
        expr: |
          delta(hpcd_job_event_seconds_total{event="task-clock"}[5m])
            / ignoring (event) instance:hpcd_job_elapsed_seconds:delta5m
      # A job that was suspended, or had no cgroup, did not leave its CPUs unused.
      - record: instance:hpcd_job_cpu_use:ratio_rate5m
        expr: |
          instance:hpcd_job_busy_cpus:rate5m / hpcd_job_cpus
            unless delta(hpcd_job_suspended_seconds[5m]) + delta(hpcd_job_waiting_seconds[5m])
              > 0.05 * instance:hpcd_job_elapsed_seconds:delta5m

      - record: jobid:hpcd_job_events:rate5m
        expr: sum by (cluster, jobid, event) (instance:hpcd_job_events:rate5m)
      - record: jobid:hpcd_job_busy_cpus:rate5m
        expr: sum by (cluster, jobid) (instance:hpcd_job_busy_cpus:rate5m)
      # In a ratio, a node that lacks either side is left out of both.
      - record: jobid:hpcd_job_cpu_use:ratio_rate5m
        expr: |
          sum by (cluster, jobid) (
            instance:hpcd_job_busy_cpus:rate5m and instance:hpcd_job_cpu_use:ratio_rate5m
          ) / sum by (cluster, jobid) (hpcd_job_cpus and instance:hpcd_job_cpu_use:ratio_rate5m)
      # 0 if all nodes are as busy as the busiest, and towards 1 if that one works alone.
      - record: jobid:hpcd_job_node_imbalance:ratio_rate5m
        expr: |
          1 - avg by (cluster, jobid) (instance:hpcd_job_cpu_use:ratio_rate5m)
            / (max by (cluster, jobid) (instance:hpcd_job_cpu_use:ratio_rate5m) > 0)
      # A node's CPU use as a share of the busiest node's.
      - record: instance:hpcd_job_relative_cpu_use:ratio_rate5m
        expr: |
          instance:hpcd_job_cpu_use:ratio_rate5m / on (cluster, jobid) group_left ()
            (max by (cluster, jobid) (instance:hpcd_job_cpu_use:ratio_rate5m) > 0)
      - record: jobid:hpcd_job_instructions_per_cycle:ratio_rate5m
        expr: |
          sum by (cluster, jobid) (
            instance:hpcd_job_events:rate5m{event="instructions"}
              and ignoring (event) instance:hpcd_job_events:rate5m{event="cycles"}
          ) / (sum by (cluster, jobid) (
            instance:hpcd_job_events:rate5m{event="cycles"}
              and ignoring (event) instance:hpcd_job_events:rate5m{event="instructions"}
          ) > 0)
