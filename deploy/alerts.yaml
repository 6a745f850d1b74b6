# Prometheus rules, for a scrape job named "nextcall".
groups:
  - name: nextcall
    rules:
      - alert: NextcallNoWorker
        expr: absent(up{job="nextcall"} == 1)
        for: 2m
        annotations:
          summary: No nextcall worker is up.
      - alert: NextcallRunsFailing
        expr: >-
          sum by (app, name) (rate(nextcall_runs_total{outcome="failed"}[15m]))
          / sum by (app, name) (rate(nextcall_runs_total[15m])) > 0.25
        for: 15m
        annotations:
          summary: Over a quarter of the runs of {{ $labels.name }} fail.
      # A counter begins at 1, which increase() does not see, so a new series counts too.
      - alert: NextcallNeedsAPerson
        expr: >-
          increase(nextcall_runs_total{outcome=~"fatal|unknown"}[15m]) > 0
          or (nextcall_runs_total{outcome=~"fatal|unknown"} unless nextcall_runs_total offset 15m)
        annotations:
          summary: "{{ $labels.name }} failed for good or has no code; see `nextcall status`."
      - alert: NextcallFiringsSkipped
        expr: sum by (app, name) (increase(nextcall_skipped_firings_total[1h])) >= 3
        annotations:
          summary: "{{ $labels.name }} keeps skipping its firings; see `nextcall status`."
      - alert: NextcallRunsLate
        expr: >-
          histogram_quantile(0.95,
          sum by (app, name, le) (rate(nextcall_lateness_seconds_bucket[15m]))) > 60
        for: 15m
        annotations:
          summary: Runs of {{ $labels.name }} start over a minute late; add workers.
      # Copy this for each job that must not go quiet.
      - alert: NextcallNoSuccess
        expr: >-
          time() - max by (app, name)
          (max_over_time(nextcall_last_success_timestamp_seconds{name="clear_cache"}[7d])) > 900
        annotations:
          summary: "{{ $labels.name }} has not succeeded for 15 minutes."
