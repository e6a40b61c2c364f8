# docs/operations.md says what to do about each of these.
groups:
  - name: tracker
    rules:
      # The least of the last ten minutes, so that a burst which is reaped in time does not count.
      - alert: TrackerLeaksGrowing
        expr: |
          min_over_time(tracker_job_processes{state="orphaned"}[10m]) >= 10
          and
          min_over_time(tracker_job_processes{state="orphaned"}[10m]) > (
            min_over_time(tracker_job_processes{state="orphaned"}[10m] offset 1h)
            or 0 * tracker_job_processes{state="orphaned"}
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Jobs of {{ $labels.marker }} on {{ $labels.instance }} have left {{ $value }} processes, more than an hour ago"
          action: "See them with `tracker jobs --orphaned`, and stop them with `tracker reap --orphaned`."

      - alert: TrackerLeaksInSwap
        expr: tracker_job_swap_bytes{state="orphaned"} > 256 * 1024 * 1024
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Orphaned jobs of {{ $labels.marker }} on {{ $labels.instance }} hold {{ $value | humanize1024 }}B of swap"
          action: "See them with `tracker jobs --orphaned`, and stop them with `tracker reap --orphaned`."

      # A detached leak is left out, since whoever started it is still there.
      - alert: TrackerLeaksHoldMemory
        expr: |
          sum without (state, origin) (
            tracker_leak_memory_bytes{state!="detached"} + tracker_leak_swap_bytes{state!="detached"}
          ) > 2 * 1024 * 1024 * 1024
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Leaks on {{ $labels.instance }} hold {{ $value | humanize1024 }}B of memory and swap"
          action: "See them with `tracker leaks`, and stop one with `tracker reap --under PID`."

      - alert: TrackerLeaksWithUnknownOwner
        expr: |
          tracker_leak_unknown_owner_processes >= 10
          or (tracker_leak_unknown_owner_processes and tracker_leak_unknown_owner_bytes > 1024 * 1024 * 1024)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} leaked processes on {{ $labels.instance }} have an unknown owner, so no policy stops them"
          action: "See them with `tracker leaks`, and stop one with `tracker reap --under PID`."

      # A policy comes back to a job once an hour.
      - alert: TrackerReapsLeaveSurvivors
        expr: sum without (marker) (increase(tracker_reaps_total{outcome!="clean"}[4h])) >= 3
        labels:
          severity: warning
        annotations:
          summary: "Reaps on {{ $labels.instance }} keep ending with the outcome {{ $labels.outcome }}"
          action: "See what they left, and why, with `tracker history`."

      - alert: TrackerAgentDegraded
        expr: |
          tracker_degraded == 1
          or label_replace(increase(tracker_lost_events_total[5m]) > 0, "cause", "lost_events", "", "")
          or label_replace(increase(tracker_lost_runs_total[5m]) > 0, "cause", "skipped_runs", "", "")
          or label_replace(increase(tracker_map_failures_total[5m]) > 0, "cause", "map_failures", "", "")
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The daemon on {{ $labels.instance }} is degraded: {{ $labels.cause }}"
          action: "Run `tracker status` and `tracker doctor` there."

      - alert: TrackerMapFilling
        expr: tracker_map_entries / tracker_map_capacity > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The map {{ $labels.map }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          action: "Reap the leaks, or raise [limits] in the configuration and restart the daemon."

      # Whatever the scrape job is called, a daemon is a target that has shown a daemon's metrics.
      - alert: TrackerAgentDown
        expr: up == 0 and on (job, instance) last_over_time(tracker_build_info[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer"
          action: "Read its log with `journalctl -u tracker`, and start it."
