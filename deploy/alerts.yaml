# Prometheus rules, for a scrape job named "nextcall".
groups:
  - name: nextcall
    rules:
      - alert: NextcallNoWorker
        expr: absent(up{job="nextcall"} == 1)
        for: 2m
        annotations:
          summary: No nextcall worker is up.
      # This also fires for a worker whose loop is stuck, since that asks Temporal nothing.
      - alert: NextcallCannotReachTemporal
        expr: time() - nextcall_last_contact_timestamp_seconds > 60
        for: 1m
        annotations:
          summary: The worker {{ $labels.instance }} gets no answers from Temporal, and runs nothing.
      - alert: NextcallRunsFailing
        expr: >-
          sum by (app, name) (rate(nextcall_runs_total{outcome="failed"}[15m]))
          / sum by (app, name) (rate(nextcall_runs_total[15m])) > 0.25
        for: 15m
        annotations:
          summary: Over a quarter of the runs of {{ $labels.name }} fail.
      # A counter appears only with its first count, which increase() does not see. So this rule and
      # the next two also count a series that is new.
      - alert: NextcallDeadJobs
        expr: >-
          increase(nextcall_dead_jobs_total[15m]) > 0
          or (nextcall_dead_jobs_total unless nextcall_dead_jobs_total offset 15m)
        annotations:
          summary: "{{ $labels.name }} has new dead jobs; see `nextcall status`."
      - alert: NextcallNeedsAPerson
        expr: >-
          increase(nextcall_runs_total{outcome=~"fatal|unknown"}[15m]) > 0
          or (nextcall_runs_total{outcome=~"fatal|unknown"} unless nextcall_runs_total offset 15m)
        annotations:
          summary: "{{ $labels.name }} had a fatal error, or a worker lacks its code; see `nextcall status`."
      - alert: NextcallFiringsSkipped
        expr: >-
          sum by (app, name) (
          (nextcall_skipped_firings_total unless nextcall_skipped_firings_total offset 1h)
          or increase(nextcall_skipped_firings_total[1h])) >= 3
        annotations:
          summary: "{{ $labels.name }} keeps skipping its firings; see `nextcall status`."
      - alert: NextcallRunsLate
        expr: >-
          histogram_quantile(0.95,
          sum by (app, name, le) (rate(nextcall_lateness_seconds_bucket[15m]))) > 60
        for: 15m
        annotations:
          summary: Runs of {{ $labels.name }} start over a minute late; add workers.
      # Copy this for each job that must succeed regularly, and change the name in both places. The
      # last line of the expression covers a job that has never succeeded, and so has no series.
      - alert: NextcallNoSuccess
        expr: >-
          time() - max by (app, name)
          (max_over_time(nextcall_last_success_timestamp_seconds{name="clear_cache"}[7d])) > 600
          or absent_over_time(nextcall_last_success_timestamp_seconds{name="clear_cache"}[7d])
        for: 5m
        annotations:
          summary: "{{ $labels.name }} has not succeeded for 15 minutes, or has never succeeded."
