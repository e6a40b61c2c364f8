# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: leaks grow
    interval: 1m
    input_series:
      - series: tracker_job_processes{instance="a", marker="GROWS", state="orphaned"}
        values: 0+1x180
      - series: tracker_job_processes{instance="a", marker="GROWS", state="owned"}
        values: 0+9x180
      - series: tracker_job_processes{instance="a", marker="FEW", state="orphaned"}
        values: 0x90 9x90
      - series: tracker_job_processes{instance="a", marker="REAPED", state="orphaned"}
        values: 0x94 500x7 0 500x7 0 500x7 0x60
      - series: tracker_job_processes{instance="a", marker="STEADY", state="orphaned"}
        values: 50x180
    alert_rule_test:
      - alertname: TrackerLeaksGrowing
        eval_time: 10m
      - alertname: TrackerLeaksGrowing
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, marker: GROWS, state: orphaned}
            exp_annotations:
              summary: Jobs of GROWS on a have left 110 processes, more than an hour ago
              action: &reap See them with `tracker jobs --orphaned`, and stop them with `tracker reap --orphaned`.

  - name: leaks in swap
    interval: 1m
    input_series:
      - series: tracker_job_swap_bytes{instance="a", marker="BIG", state="orphaned"}
        values: 1073741824x20 0x10
      - series: tracker_job_swap_bytes{instance="a", marker="BIG", state="kept"}
        values: 1073741824x30
      - series: tracker_job_swap_bytes{instance="a", marker="SMALL", state="orphaned"}
        values: 1048576x30
    alert_rule_test:
      - alertname: TrackerLeaksInSwap
        eval_time: 14m
      - alertname: TrackerLeaksInSwap
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, marker: BIG, state: orphaned}
            exp_annotations:
              summary: Orphaned jobs of BIG on a hold 1GiB of swap
              action: *reap
      - alertname: TrackerLeaksInSwap
        eval_time: 25m

  - name: degraded, but not by one burst
    interval: 1m
    input_series:
      - series: tracker_degraded{instance="a", cause="fallback"}
        values: 1x20
      - series: tracker_degraded{instance="a", cause="store"}
        values: 0x20
      - series: tracker_lost_events_total{instance="a"}
        values: 0+100x20
      - series: tracker_lost_runs_total{instance="a"}
        values: 0+1x20
      - series: tracker_map_failures_total{instance="a"}
        values: 0+1x20
      - series: tracker_lost_events_total{instance="burst"}
        values: 0x10 5000x10
    alert_rule_test:
      - alertname: TrackerAgentDegraded
        eval_time: 9m
      - alertname: TrackerAgentDegraded
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: fallback}
            exp_annotations:
              summary: "The daemon on a is degraded: fallback"
              action: &status Run `tracker status` and `tracker doctor` there.
          - exp_labels: {severity: warning, instance: a, cause: lost_events}
            exp_annotations: {summary: "The daemon on a is degraded: lost_events", action: *status}
          - exp_labels: {severity: warning, instance: a, cause: skipped_runs}
            exp_annotations: {summary: "The daemon on a is degraded: skipped_runs", action: *status}
          - exp_labels: {severity: warning, instance: a, cause: map_failures}
            exp_annotations: {summary: "The daemon on a is degraded: map_failures", action: *status}

  - name: a map fills
    interval: 1m
    input_series:
      - series: tracker_map_entries{instance="a", map="processes"}
        values: 700x10 900x10
      - series: tracker_map_capacity{instance="a", map="processes"}
        values: 1000x21
      - series: tracker_map_entries{instance="a", map="marks"}
        values: 900x21
      - series: tracker_map_capacity{instance="a", map="marks"}
        values: 9000x21
    alert_rule_test:
      - alertname: TrackerMapFilling
        eval_time: 14m
      - alertname: TrackerMapFilling
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, map: processes}
            exp_annotations:
              summary: The map processes on a is 90% full
              action: Reap the leaks, or raise [limits] in the configuration and restart the daemon.

  - name: a few leaks hold much memory
    interval: 1m
    input_series:
      - series: tracker_leak_memory_bytes{instance="a", state="orphaned", origin="login"}
        values: 0x4 51539607552x60
      - series: tracker_leak_swap_bytes{instance="a", state="orphaned", origin="login"}
        values: 0x4 17179869184x60
      - series: tracker_leak_memory_bytes{instance="b", state="detached", origin="pane"}
        values: 51539607552x65
      - series: tracker_leak_swap_bytes{instance="b", state="detached", origin="pane"}
        values: 0x65
    alert_rule_test:
      - alertname: TrackerLeaksHoldMemory
        eval_time: 15m
      - alertname: TrackerLeaksHoldMemory
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Leaks on a hold 64GiB of memory and swap
              action: &leaks See them with `tracker leaks`, and stop one with `tracker reap --under PID`.

  - name: leaks whose owner is unknown
    interval: 1m
    input_series:
      - series: tracker_leak_unknown_owner_processes{instance="many"}
        values: 12x90
      - series: tracker_leak_unknown_owner_processes{instance="large"}
        values: 2x90
      - series: tracker_leak_unknown_owner_bytes{instance="large"}
        values: 4294967296x90
      - series: tracker_leak_unknown_owner_processes{instance="small"}
        values: 2x90
      - series: tracker_leak_unknown_owner_bytes{instance="small"}
        values: 4096x90
    alert_rule_test:
      - alertname: TrackerLeaksWithUnknownOwner
        eval_time: 50m
      - alertname: TrackerLeaksWithUnknownOwner
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: many}
            exp_annotations:
              summary: 12 leaked processes on many have an unknown owner, so no policy stops them
              action: *leaks
          - exp_labels: {severity: warning, instance: large}
            exp_annotations:
              summary: 2 leaked processes on large have an unknown owner, so no policy stops them
              action: *leaks

  - name: a policy leaves survivors every hour
    interval: 1m
    input_series:
      - series: tracker_reaps_total{instance="a", marker="A", outcome="survivors"}
        values: 0x59 1x119 2x119
      - series: tracker_reaps_total{instance="a", marker="B", outcome="survivors"}
        values: 0x119 1x119 2x59
      - series: tracker_reaps_total{instance="a", outcome="clean"}
        values: 0+1x300
      - series: tracker_reaps_total{instance="once", outcome="survivors"}
        values: 0x59 1x240
    alert_rule_test:
      - alertname: TrackerReapsLeaveSurvivors
        eval_time: 150m
      - alertname: TrackerReapsLeaveSurvivors
        eval_time: 250m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: survivors}
            exp_annotations:
              summary: Reaps on a keep ending with the outcome survivors
              action: See what they left, and why, with `tracker history`.

  - name: a daemon is down, and another kind of target
    interval: 1m
    input_series:
      - series: up{job="daemons", instance="a"}
        values: 1x4 0x60
      - series: tracker_build_info{job="daemons", instance="a", version="1"}
        values: 1x4 stale
      - series: up{job="other", instance="a"}
        values: 0x65
    alert_rule_test:
      - alertname: TrackerAgentDown
        eval_time: 8m
      - alertname: TrackerAgentDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, job: daemons, instance: a}
            exp_annotations:
              summary: The daemon on a does not answer
              action: Read its log with `journalctl -u tracker`, and start it.
