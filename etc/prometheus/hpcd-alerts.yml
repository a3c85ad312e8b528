# The thresholds are the site's to change.
groups:
  - name: hpcd-health
    rules:
      - alert: HpcdDown
        expr: up{job="hpcd"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            hpcd on {{ $labels.instance }} does not answer. Run hpcctl status there.
      - alert: HpcdRestarting
        expr: changes(process_start_time_seconds{job="hpcd"}[30m]) > 3
        labels:
          severity: warning
        annotations:
          summary: >-
            hpcd on {{ $labels.instance }} keeps restarting. See journalctl -u hpcd.
      - alert: HpcdLogFailing
        expr: hpcd_log_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            hpcd on {{ $labels.instance }} cannot write its log. Run hpcctl doctor there.
      - alert: HpcdStateFailing
        expr: hpcd_state_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            hpcd on {{ $labels.instance }} cannot save its state. Run hpcctl status there.
      - alert: HpcdMissingTicks
        expr: rate(hpcd_missed_ticks_total[5m]) > 0.1 * rate(hpcd_ticks_total[5m])
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            hpcd on {{ $labels.instance }} misses ticks. Lengthen its intervals.
      - alert: HpcdBpfMapsFilling
        expr: hpcd_bpf_cells_used / hpcd_bpf_cells > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The BPF maps on {{ $labels.instance }} are nearly full. Raise bpf_cells.
      - alert: HpcdEngineFallback
        expr: hpcd_engine_fallback == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: >-
            BPF cannot run on {{ $labels.instance }}. hpcctl status says why.
      - alert: HpcdLowCoverage
        expr: hpcd_node_event_coverage_ratio < 0.25
        for: 30m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.event }} on {{ $labels.instance }} is mostly estimated. Count fewer events.

  # These need hpcd-rules.yml. CPU use is not judged for a job whose counts are incomplete, or whose
  # CPUs are not known because it has neither an allocation nor a cpuset.
  - name: hpcd-job-alerts
    rules:
      - alert: HpcdJobStalled
        expr: |
          (
            label_replace(
              sum by (cluster, jobid) (rate(hpcd_job_io_blocked_seconds_total[10m])) > 0.5,
              "cause", "blocked", "", ""
            ) or on (cluster, jobid) label_replace(
              sum by (cluster, jobid) (
                rate(hpcd_job_time_mpi_seconds_total[10m])
                  + rate(hpcd_job_time_openmp_seconds_total[10m])
              ) > 0.25,
              "cause", "spinning", "", ""
            ) or on (cluster, jobid) label_replace(
              jobid:hpcd_job_stalled_seconds:min, "cause", "asleep", "", ""
            )
          ) * on (cluster, jobid) group_left (instance, user) jobid:hpcd_job_user:info
            and on (cluster, jobid) jobid:hpcd_job_stalled_seconds:min > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.jobid }}{{ with $labels.user }} of {{ . }}{{ end }}, which started on
            {{ $labels.instance }}, makes no progress: its threads are {{ $labels.cause }}. See
            hpcctl report --job.
      - alert: HpcdJobIdle
        expr: |
          (
            jobid:hpcd_job_cpu_use:ratio_rate5m < 0.05
              and jobid:hpcd_job_complete:min == 1
              unless on (cluster, jobid) (hpcd_job_cpus_given == 0 and hpcd_job_running == 1)
              unless on (cluster, jobid) jobid:hpcd_job_stalled_seconds:min > 900
          ) * on (cluster, jobid) group_left (instance, user) jobid:hpcd_job_user:info
        for: 30m
        labels:
          severity: info
        annotations:
          summary: >-
            Job {{ $labels.jobid }}{{ with $labels.user }} of {{ . }}{{ end }}, which started on
            {{ $labels.instance }}, uses under 5% of its CPUs. See hpcctl report --job.
      # One for each node at fault. A mean over many nodes would hide a single one.
      - alert: HpcdJobImbalanced
        expr: |
          instance:hpcd_job_user:info
            and on (cluster, instance, jobid) (
              instance:hpcd_job_relative_cpu_use:ratio_rate5m < 0.25
                or instance:hpcd_job_relative_cpu_use:ratio_rate5m < 0.6
                  and on (cluster, jobid) jobid:hpcd_job_node_imbalance:ratio_rate5m > 0.4
            )
            and on (cluster, jobid) jobid:hpcd_job_cpu_use:ratio_rate5m >= 0.05
            and on (cluster, jobid) jobid:hpcd_job_complete:min == 1
            unless on (cluster, jobid) (hpcd_job_cpus_given == 0 and hpcd_job_running == 1)
        for: 30m
        labels:
          severity: info
          cause: idle
        annotations:
          summary: >-
            Job {{ $labels.jobid }}{{ with $labels.user }} of {{ . }}{{ end }} does far less on
            {{ $labels.instance }} than on its busiest node. Check that node, and how the ranks are
            placed.
      - alert: HpcdJobImbalanced
        expr: instance:hpcd_job_user:info unless on (cluster, instance, jobid) hpcd_job_running
        for: 30m
        labels:
          severity: info
          cause: silent
        annotations:
          summary: >-
            Job {{ $labels.jobid }}{{ with $labels.user }} of {{ . }}{{ end }} goes on, but
            {{ $labels.instance }} has stopped reporting it. Check that node.
      - alert: HpcdJobImbalanced
        expr: |
          (
            max by (cluster, jobid) (hpcd_job_allocated_nodes and hpcd_job_running == 1)
              - count by (cluster, jobid) (instance:hpcd_job_user:info) > 0
          ) * on (cluster, jobid) group_left (instance, user) jobid:hpcd_job_user:info
        for: 30m
        labels:
          severity: info
          cause: missing
        annotations:
          summary: >-
            Job {{ $labels.jobid }}{{ with $labels.user }} of {{ . }}{{ end }}, which started on
            {{ $labels.instance }}, is not reported by {{ $value }} of its nodes. Check that they
            run hpcd and are scraped, and that Slurm has PrologFlags=Contain.
