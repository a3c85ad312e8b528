# promtool test rules hpcd-tests.yml
rule_files:
  - hpcd-rules.yml
  - hpcd-alerts.yml
evaluation_interval: 1m
group_eval_order: [hpcd-jobs, hpcd-health, hpcd-job-alerts]

tests:
  - name: A job on two nodes, of which the second has no count of instructions
    interval: 1m
    input_series:
      - series: hpcd_job_running{instance="a", jobid="7", run="1"}
        values: 1x10
      - series: hpcd_job_complete{instance="a", jobid="7", run="1"}
        values: 1x10
      - series: hpcd_job_cpus{instance="a", jobid="7", run="1"}
        values: 4x10
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="7", run="1"}
        values: 0+60x10
      - series: hpcd_job_event_seconds_total{instance="a", jobid="7", run="1", event="task-clock"}
        values: 0+240x10
      - series: hpcd_job_events_total{instance="a", jobid="7", run="1", event="cycles"}
        values: 0+6000x10
      - series: hpcd_job_events_total{instance="a", jobid="7", run="1", event="instructions"}
        values: 0+12000x10
      - series: hpcd_job_memory_peak_bytes{instance="a", jobid="7", run="1"}
        values: 1000x10
      - series: hpcd_job_event_coverage_ratio{instance="a", jobid="7", run="1", event="cycles"}
        values: 1x10
      - series: hpcd_job_running{instance="b", jobid="7", run="1"}
        values: 1x10
      - series: hpcd_job_complete{instance="b", jobid="7", run="1"}
        values: 0x10
      - series: hpcd_job_cpus{instance="b", jobid="7", run="1"}
        values: 4x10
      - series: hpcd_job_elapsed_seconds_total{instance="b", jobid="7", run="1"}
        values: 0+60x10
      - series: hpcd_job_event_seconds_total{instance="b", jobid="7", run="1", event="task-clock"}
        values: 0+120x10
      - series: hpcd_job_events_total{instance="b", jobid="7", run="1", event="cycles"}
        values: 0+3000x10
      - series: hpcd_job_memory_peak_bytes{instance="b", jobid="7", run="1"}
        values: 3000x10
      - series: hpcd_job_event_coverage_ratio{instance="b", jobid="7", run="1", event="cycles"}
        values: 0.5x10
    promql_expr_test:
      - expr: jobid:hpcd_job_nodes:count
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_nodes:count{jobid="7"}
            value: 2
      - expr: jobid:hpcd_job_cpus:sum
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_cpus:sum{jobid="7"}
            value: 8
      - expr: jobid:hpcd_job_cpu_seconds:sum
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_cpu_seconds:sum{jobid="7"}
            value: 3600
      - expr: jobid:hpcd_job_memory_peak_bytes:max
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_memory_peak_bytes:max{jobid="7"}
            value: 3000
      - expr: jobid:hpcd_job_complete:min
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_complete:min{jobid="7"}
            value: 0
      - expr: jobid:hpcd_job_busy_cpus:rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_busy_cpus:rate5m{jobid="7"}
            value: 6
      - expr: jobid:hpcd_job_cpu_use:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_cpu_use:ratio_rate5m{jobid="7"}
            value: 0.75
      - expr: jobid:hpcd_job_node_imbalance:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_node_imbalance:ratio_rate5m{jobid="7"}
            value: 0.25
      - expr: jobid:hpcd_job_instructions_per_cycle:ratio_rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_instructions_per_cycle:ratio_rate5m{jobid="7"}
            value: 2
      - expr: jobid:hpcd_job_event_coverage_ratio:min
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_event_coverage_ratio:min{jobid="7", event="cycles"}
            value: 0.5
      - expr: jobid:hpcd_job_events:sum
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_events:sum{jobid="7", event="cycles"}
            value: 90000
          - labels: jobid:hpcd_job_events:sum{jobid="7", event="instructions"}
            value: 120000
      - expr: jobid:hpcd_job_events:rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_events:rate5m{jobid="7", event="cycles"}
            value: 150
          - labels: jobid:hpcd_job_events:rate5m{jobid="7", event="instructions"}
            value: 200

  - name: A young job, whose first scrape is not at 0 and whose ticks are out of step with scrapes
    interval: 1m
    input_series:
      - series: hpcd_job_running{instance="a", jobid="7", run="1"}
        values: _x8 1 1 1
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="7", run="1"}
        values: _x8 40 80 160
      - series: hpcd_job_event_seconds_total{instance="a", jobid="7", run="1", event="task-clock"}
        values: _x8 1 81 241
    promql_expr_test:
      - expr: jobid:hpcd_job_user:info
        eval_time: 8m
        exp_samples:
          - labels: jobid:hpcd_job_user:info{jobid="7", instance="a"}
            value: 1
      - expr: jobid:hpcd_job_cpu_seconds:sum
        eval_time: 8m
        exp_samples:
          - labels: jobid:hpcd_job_cpu_seconds:sum{jobid="7"}
            value: 1
      - expr: jobid:hpcd_job_busy_cpus:rate5m
        eval_time: 8m
        exp_samples: []
      - expr: jobid:hpcd_job_busy_cpus:rate5m
        eval_time: 9m
        exp_samples:
          - labels: jobid:hpcd_job_busy_cpus:rate5m{jobid="7"}
            value: 2
      - expr: jobid:hpcd_job_busy_cpus:rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_busy_cpus:rate5m{jobid="7"}
            value: 2

  - name: A requeue adds to the total and not to the rate, and another cluster's job is another job
    interval: 1m
    input_series:
      - series: hpcd_job_running{cluster="x", instance="a", jobid="7", run="1"}
        values: 1x6 0x3
      - series: hpcd_job_cpus{cluster="x", instance="a", jobid="7", run="1"}
        values: 4x10
      - series: hpcd_job_elapsed_seconds_total{cluster="x", instance="a", jobid="7", run="1"}
        values: 0+60x7 420x2
      - series: hpcd_job_event_seconds_total{cluster="x", instance="a", jobid="7", run="1", event="task-clock"}
        values: 0+240x7 1680x2
      - series: hpcd_job_running{cluster="x", instance="a", jobid="7", run="2"}
        values: _x8 1 1 1
      - series: hpcd_job_cpus{cluster="x", instance="a", jobid="7", run="2"}
        values: _x8 2 2 2
      - series: hpcd_job_elapsed_seconds_total{cluster="x", instance="a", jobid="7", run="2"}
        values: _x8 10 70 130
      - series: hpcd_job_event_seconds_total{cluster="x", instance="a", jobid="7", run="2", event="task-clock"}
        values: _x8 10 70 130
      - series: hpcd_job_running{cluster="y", instance="b", jobid="7", run="1"}
        values: 1x10
      - series: hpcd_job_cpus{cluster="y", instance="b", jobid="7", run="1"}
        values: 8x10
      - series: hpcd_job_elapsed_seconds_total{cluster="y", instance="b", jobid="7", run="1"}
        values: 0+60x10
      - series: hpcd_job_event_seconds_total{cluster="y", instance="b", jobid="7", run="1", event="task-clock"}
        values: 0+480x10
    promql_expr_test:
      - expr: jobid:hpcd_job_cpu_seconds:sum
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_cpu_seconds:sum{cluster="x", jobid="7"}
            value: 1810
          - labels: jobid:hpcd_job_cpu_seconds:sum{cluster="y", jobid="7"}
            value: 4800
      - expr: jobid:hpcd_job_busy_cpus:rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_busy_cpus:rate5m{cluster="x", jobid="7"}
            value: 1
          - labels: jobid:hpcd_job_busy_cpus:rate5m{cluster="y", jobid="7"}
            value: 8
      - expr: jobid:hpcd_job_cpus:sum
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_cpus:sum{cluster="x", jobid="7"}
            value: 2
          - labels: jobid:hpcd_job_cpus:sum{cluster="y", jobid="7"}
            value: 8
      - expr: jobid:hpcd_job_nodes:count
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_nodes:count{cluster="x", jobid="7"}
            value: 1
          - labels: jobid:hpcd_job_nodes:count{cluster="y", jobid="7"}
            value: 1

  - name: A pause or a reset in the window gives no rate, and no cycles give no IPC
    interval: 1m
    input_series:
      - series: hpcd_job_running{instance="a", jobid="7", run="1"}
        values: 1x15
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="7", run="1"}
        values: 0+60x15
      - series: hpcd_job_events_total{instance="a", jobid="7", run="1", event="cycles"}
        values: 0+60x5 stale _ 360+60x7
      - series: hpcd_job_running{instance="a", jobid="8", run="1"}
        values: 1x15
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="8", run="1"}
        values: 0+60x7 0+60x7
      - series: hpcd_job_events_total{instance="a", jobid="8", run="1", event="cycles"}
        values: 0+60x7 0+60x7
      - series: hpcd_job_running{instance="a", jobid="9", run="1"}
        values: 1x15
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="9", run="1"}
        values: 0+60x15
      - series: hpcd_job_events_total{instance="a", jobid="9", run="1", event="cycles"}
        values: 5x15
      - series: hpcd_job_events_total{instance="a", jobid="9", run="1", event="instructions"}
        values: 5x15
    promql_expr_test:
      - expr: jobid:hpcd_job_events:rate5m
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_events:rate5m{jobid="9", event="cycles"}
            value: 0
          - labels: jobid:hpcd_job_events:rate5m{jobid="9", event="instructions"}
            value: 0
      - expr: jobid:hpcd_job_events:rate5m
        eval_time: 15m
        exp_samples:
          - labels: jobid:hpcd_job_events:rate5m{jobid="7", event="cycles"}
            value: 1
          - labels: jobid:hpcd_job_events:rate5m{jobid="8", event="cycles"}
            value: 1
          - labels: jobid:hpcd_job_events:rate5m{jobid="9", event="cycles"}
            value: 0
          - labels: jobid:hpcd_job_events:rate5m{jobid="9", event="instructions"}
            value: 0
      - expr: jobid:hpcd_job_instructions_per_cycle:ratio_rate5m
        eval_time: 15m
        exp_samples: []

  - name: Only the idle and the uneven job are reported, and not at once
    interval: 1m
    input_series:
      - series: hpcd_job_running{instance="a", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_info{instance="a", jobid="idle", run="1", uid="1000", label_user="ada"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="idle", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="idle", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="idle", run="1", event="task-clock"}
        values: 0+4x40
      - series: hpcd_job_running{instance="b", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_start_time_seconds{instance="a", jobid="idle", run="1"}
        values: 100x40
      - series: hpcd_job_start_time_seconds{instance="b", jobid="idle", run="1"}
        values: 101x40
      - series: hpcd_job_complete{instance="b", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="b", jobid="idle", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="b", jobid="idle", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="b", jobid="idle", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="unsure", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="unsure", run="1"}
        values: 0x40
      - series: hpcd_job_cpus{instance="a", jobid="unsure", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="unsure", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="unsure", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="uneven", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="uneven", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="uneven", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="uneven", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="uneven", run="1", event="task-clock"}
        values: 0+240x40
      - series: hpcd_job_running{instance="b", jobid="uneven", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="b", jobid="uneven", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="b", jobid="uneven", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="b", jobid="uneven", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="b", jobid="uneven", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="even", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="even", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="even", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="even", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="even", run="1", event="task-clock"}
        values: 0+240x40
      - series: hpcd_job_running{instance="b", jobid="even", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="b", jobid="even", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="b", jobid="even", run="1"}
        values: 4x40
      - series: hpcd_job_elapsed_seconds_total{instance="b", jobid="even", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="b", jobid="even", run="1", event="task-clock"}
        values: 0+200x40
    alert_rule_test:
      - alertname: HpcdJobIdle
        eval_time: 20m
        exp_alerts: []
      - alertname: HpcdJobIdle
        eval_time: 40m
        exp_alerts:
          - exp_labels: {jobid: "idle", instance: "a", user: "ada", severity: info}
            exp_annotations:
              summary: >-
                Job idle of ada, which started on a, uses under 5% of its CPUs.
                See hpcctl report --job.
      - alertname: HpcdJobImbalanced
        eval_time: 20m
        exp_alerts: []
      - alertname: HpcdJobImbalanced
        eval_time: 40m
        exp_alerts:
          - exp_labels: {jobid: "uneven", instance: "b", cause: idle, severity: info}
            exp_annotations:
              summary: >-
                Job uneven does far less on b than on its busiest node.
                Check that node, and how the ranks are placed.

  - name: No job is reported for time that the scheduler took, or for CPUs that were not its own
    interval: 1m
    input_series:
      - series: hpcd_job_running{instance="a", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_info{instance="a", jobid="idle", run="1", uid="1000", label_user="ada"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="idle", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="a", jobid="idle", run="1"}
        values: 1x40
      - series: hpcd_job_suspended_seconds{instance="a", jobid="idle", run="1"}
        values: 900x40
      - series: hpcd_job_waiting_seconds{instance="a", jobid="idle", run="1"}
        values: 30x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="idle", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="idle", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="suspended", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="suspended", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="suspended", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="a", jobid="suspended", run="1"}
        values: 1x40
      - series: hpcd_job_suspended_seconds{instance="a", jobid="suspended", run="1"}
        values: 0+60x40
      - series: hpcd_job_waiting_seconds{instance="a", jobid="suspended", run="1"}
        values: 0x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="suspended", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="suspended", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="waiting", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="waiting", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="waiting", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="a", jobid="waiting", run="1"}
        values: 1x40
      - series: hpcd_job_suspended_seconds{instance="a", jobid="waiting", run="1"}
        values: 0x40
      - series: hpcd_job_waiting_seconds{instance="a", jobid="waiting", run="1"}
        values: 0+60x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="waiting", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="waiting", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="unconfined", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="unconfined", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="unconfined", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="a", jobid="unconfined", run="1"}
        values: 0x40
      - series: hpcd_job_suspended_seconds{instance="a", jobid="unconfined", run="1"}
        values: 0x40
      - series: hpcd_job_waiting_seconds{instance="a", jobid="unconfined", run="1"}
        values: 0x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="unconfined", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="unconfined", run="1", event="task-clock"}
        values: 0+4x40
      - series: hpcd_job_running{instance="a", jobid="half-frozen", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="half-frozen", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="half-frozen", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="a", jobid="half-frozen", run="1"}
        values: 1x40
      - series: hpcd_job_suspended_seconds{instance="a", jobid="half-frozen", run="1"}
        values: 0x40
      - series: hpcd_job_waiting_seconds{instance="a", jobid="half-frozen", run="1"}
        values: 0x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="half-frozen", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="half-frozen", run="1", event="task-clock"}
        values: 0+240x40
      - series: hpcd_job_running{instance="b", jobid="half-frozen", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="b", jobid="half-frozen", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="b", jobid="half-frozen", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="b", jobid="half-frozen", run="1"}
        values: 1x40
      - series: hpcd_job_suspended_seconds{instance="b", jobid="half-frozen", run="1"}
        values: 0+60x40
      - series: hpcd_job_waiting_seconds{instance="b", jobid="half-frozen", run="1"}
        values: 0x40
      - series: hpcd_job_elapsed_seconds_total{instance="b", jobid="half-frozen", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="b", jobid="half-frozen", run="1", event="task-clock"}
        values: 0x40
      - series: hpcd_job_running{instance="a", jobid="lopsided", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="a", jobid="lopsided", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="a", jobid="lopsided", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="a", jobid="lopsided", run="1"}
        values: 0x40
      - series: hpcd_job_suspended_seconds{instance="a", jobid="lopsided", run="1"}
        values: 0x40
      - series: hpcd_job_waiting_seconds{instance="a", jobid="lopsided", run="1"}
        values: 0x40
      - series: hpcd_job_elapsed_seconds_total{instance="a", jobid="lopsided", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="a", jobid="lopsided", run="1", event="task-clock"}
        values: 0+240x40
      - series: hpcd_job_running{instance="b", jobid="lopsided", run="1"}
        values: 1x40
      - series: hpcd_job_complete{instance="b", jobid="lopsided", run="1"}
        values: 1x40
      - series: hpcd_job_cpus{instance="b", jobid="lopsided", run="1"}
        values: 4x40
      - series: hpcd_job_cpus_given{instance="b", jobid="lopsided", run="1"}
        values: 0x40
      - series: hpcd_job_suspended_seconds{instance="b", jobid="lopsided", run="1"}
        values: 0x40
      - series: hpcd_job_waiting_seconds{instance="b", jobid="lopsided", run="1"}
        values: 0x40
      - series: hpcd_job_elapsed_seconds_total{instance="b", jobid="lopsided", run="1"}
        values: 0+60x40
      - series: hpcd_job_event_seconds_total{instance="b", jobid="lopsided", run="1", event="task-clock"}
        values: 0+30x40
      - series: hpcd_job_missed_cpu_seconds{instance="a", jobid="unconfined", run="1"}
        values: 3x40
    promql_expr_test:
      - expr: jobid:hpcd_job_cpu_seconds:sum{jobid="unconfined"}
        eval_time: 40m
        exp_samples:
          - labels: jobid:hpcd_job_cpu_seconds:sum{jobid="unconfined"}
            value: 163
    alert_rule_test:
      - alertname: HpcdJobIdle
        eval_time: 40m
        exp_alerts:
          - exp_labels: {jobid: "idle", instance: "a", user: "ada", severity: info}
            exp_annotations:
              summary: >-
                Job idle of ada, which started on a, uses under 5% of its CPUs.
                See hpcctl report --job.
      - alertname: HpcdJobImbalanced
        eval_time: 40m
        exp_alerts: []

  - name: Each fault is reported for the node that has it
    interval: 1m
    input_series:
      - series: up{job="hpcd", instance="well"}
        values: 1x40
      - series: up{job="hpcd", instance="ill"}
        values: 0x40
      - series: process_start_time_seconds{job="hpcd", instance="well"}
        values: 1x20 2x19
      - series: process_start_time_seconds{job="hpcd", instance="ill"}
        values: 1+1x40
      - series: hpcd_log_failing{job="hpcd", instance="well"}
        values: 0x40
      - series: hpcd_log_failing{job="hpcd", instance="ill"}
        values: 1x40
      - series: hpcd_state_failing{job="hpcd", instance="well"}
        values: 0x40
      - series: hpcd_state_failing{job="hpcd", instance="ill"}
        values: 1x40
      - series: hpcd_ticks_total{job="hpcd", instance="well"}
        values: 0+100x40
      - series: hpcd_ticks_total{job="hpcd", instance="ill"}
        values: 0+100x40
      - series: hpcd_missed_ticks_total{job="hpcd", instance="well"}
        values: 0+1x40
      - series: hpcd_missed_ticks_total{job="hpcd", instance="ill"}
        values: 0+20x40
      - series: hpcd_bpf_cells{job="hpcd", instance="well"}
        values: 100x40
      - series: hpcd_bpf_cells{job="hpcd", instance="ill"}
        values: 100x40
      - series: hpcd_bpf_cells_used{job="hpcd", instance="well"}
        values: 80x40
      - series: hpcd_bpf_cells_used{job="hpcd", instance="ill"}
        values: 95x40
      - series: hpcd_engine_fallback{job="hpcd", instance="well"}
        values: 0x40
      - series: hpcd_engine_fallback{job="hpcd", instance="ill"}
        values: 1x40
      - series: hpcd_node_event_coverage_ratio{job="hpcd", instance="well", event="cycles"}
        values: 0.5x40
      - series: hpcd_node_event_coverage_ratio{job="hpcd", instance="ill", event="cycles"}
        values: 0.1x40
      - series: up{job="other", instance="ill"}
        values: 0x40
    alert_rule_test:
      - alertname: HpcdDown
        eval_time: 2m
        exp_alerts: []
      - alertname: HpcdDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: warning}
            exp_annotations:
              summary: hpcd on ill does not answer. Run hpcctl status there.
      - alertname: HpcdRestarting
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: warning}
            exp_annotations:
              summary: hpcd on ill keeps restarting. See journalctl -u hpcd.
      - alertname: HpcdLogFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: warning}
            exp_annotations:
              summary: hpcd on ill cannot write its log. Run hpcctl doctor there.
      - alertname: HpcdStateFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: warning}
            exp_annotations:
              summary: hpcd on ill cannot save its state. Run hpcctl status there.
      - alertname: HpcdMissingTicks
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: warning}
            exp_annotations:
              summary: hpcd on ill misses ticks. Lengthen its intervals.
      - alertname: HpcdBpfMapsFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: warning}
            exp_annotations:
              summary: The BPF maps on ill are nearly full. Raise bpf_cells.
      - alertname: HpcdEngineFallback
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", severity: info}
            exp_annotations:
              summary: BPF cannot run on ill. hpcctl status says why.
      - alertname: HpcdLowCoverage
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: "hpcd", instance: "ill", event: "cycles", severity: info}
            exp_annotations:
              summary: cycles on ill is mostly estimated. Count fewer events.

  - name: Jobs that stall, one that works on its other node, and one that is suspended
    interval: 1m
    input_series:
      - series: hpcd_job_running{instance="a", jobid="1", run="1"}
        values: 1x30
      - series: hpcd_job_time_stalled_seconds{instance="a", jobid="1", run="1"}
        values: 0+60x30
      - series: hpcd_job_time_mpi_seconds_total{instance="a", jobid="1", run="1"}
        values: 0+240x30
      - series: hpcd_job_time_openmp_seconds_total{instance="a", jobid="1", run="1"}
        values: 0x30
      - series: hpcd_job_running{instance="a", jobid="2", run="1"}
        values: 1x30
      - series: hpcd_job_time_stalled_seconds{instance="a", jobid="2", run="1"}
        values: 0+60x30
      - series: hpcd_job_io_blocked_seconds_total{instance="a", jobid="2", run="1"}
        values: 0+60x30
      - series: hpcd_job_running{instance="a", jobid="3", run="1"}
        values: 1x30
      - series: hpcd_job_time_stalled_seconds{instance="a", jobid="3", run="1"}
        values: 0+60x30
      - series: hpcd_job_running{instance="a", jobid="4", run="1"}
        values: 1x30
      - series: hpcd_job_time_stalled_seconds{instance="a", jobid="4", run="1"}
        values: 0+60x30
      - series: hpcd_job_running{instance="a", jobid="5", run="1"}
        values: 1x30
      - series: hpcd_job_time_stalled_seconds{instance="a", jobid="5", run="1"}
        values: 0+60x30
      - series: hpcd_job_suspended_seconds{instance="a", jobid="5", run="1"}
        values: 0+60x30
      - series: hpcd_job_time_stalled_seconds{instance="b", jobid="4", run="1"}
        values: 0x30
    promql_expr_test:
      - expr: jobid:hpcd_job_stalled_seconds:min
        eval_time: 10m
        exp_samples:
          - labels: jobid:hpcd_job_stalled_seconds:min{jobid="1"}
            value: 600
          - labels: jobid:hpcd_job_stalled_seconds:min{jobid="2"}
            value: 600
          - labels: jobid:hpcd_job_stalled_seconds:min{jobid="3"}
            value: 600
          - labels: jobid:hpcd_job_stalled_seconds:min{jobid="4"}
            value: 0
    alert_rule_test:
      - alertname: HpcdJobStalled
        eval_time: 19m
        exp_alerts: []
      - alertname: HpcdJobStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {jobid: "1", instance: "a", cause: spinning, severity: warning}
            exp_annotations:
              summary: >-
                Job 1, which started on a, makes no progress: its threads are spinning. See hpcctl
                report --job.
          - exp_labels: {jobid: "2", instance: "a", cause: blocked, severity: warning}
            exp_annotations:
              summary: >-
                Job 2, which started on a, makes no progress: its threads are blocked. See hpcctl
                report --job.
          - exp_labels: {jobid: "3", instance: "a", cause: asleep, severity: warning}
            exp_annotations:
              summary: >-
                Job 3, which started on a, makes no progress: its threads are asleep. See hpcctl
                report --job.
