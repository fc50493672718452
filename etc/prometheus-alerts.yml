# Alert rules for slurm-burst. They expect its scrape job to be named slurm-burst.
groups:
  - name: slurm-burst
    rules:
      - alert: SlurmBurstDown
        expr: up{job="slurm-burst"} == 0 or absent(up{job="slurm-burst"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer, so lost and leaked instances go unnoticed.
          action: systemctl status slurm-burst-sync
      - alert: SlurmBurstNoPasses
        expr: slurm_burst_slurm_up == 0 or time() - slurm_burst_last_pass_timestamp_seconds > 300
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The daemon makes no passes, so nothing is launched or terminated.
          action: scontrol ping; slurm-burst status
      - alert: SlurmBurstCannotTerminate
        expr: slurm_burst_problem{subject="termination"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An instance cannot be terminated, and keeps billing.
          action: slurm-burst status --nodes
      - alert: SlurmBurstProblem
        expr: slurm_burst_problem{subject!~"termination|Slurm|drained nodes"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The daemon has a problem with {{ $labels.subject }}."
          action: slurm-burst status
      - alert: SlurmBurstResourceSetAside
        expr: slurm_burst_set_aside == 1 unless on (instance, resource) slurm_burst_resource_paused == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} cannot launch."
          action: slurm-burst status
      - alert: SlurmBurstBootFailures
        expr: increase(slurm_burst_events_total{kind="breaker", level="error"}[20m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A resource is stopped after boot failures or faulty instances.
          action: slurm-burst status; slurm-burst test-node RESOURCE
      - alert: SlurmBurstOverQuota
        expr: max_over_time(slurm_burst_backoffs{cause="over quota"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource }} keeps meeting a quota."
          action: slurm-burst status
      - alert: SlurmBurstBudgetNearlySpent
        expr: slurm_burst_spend_this_month > 0.9 * slurm_burst_budget_per_month
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of the month's budget is spent ({{ $labels.scope }})."
          action: slurm-burst cost --by user
      - alert: SlurmBurstGrantRunningOut
        expr: slurm_burst_grants_running_out > 0
        labels: {severity: info}
        annotations:
          summary: "Grants of which {{ $labels.percent }}% is spent: {{ $value }}."
          action: slurm-burst balance
      - alert: SlurmBurstUnpricedInstances
        expr: slurm_burst_unpriced_instances{scope="cluster"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Some instances have no price, so the spend shown is too low.
          action: Set price_per_hour or price_table.
      - alert: SlurmBurstLeftPaused
        expr: slurm_burst_paused == 1 or slurm_burst_paused_for == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: Launches have been paused for 12 hours.
          action: slurm-burst unpause
      - alert: SlurmBurstLeftDrained
        expr: slurm_burst_problem{subject="drained nodes"} == 1
        for: 12h
        labels: {severity: info}
        annotations:
          summary: Cloud nodes have been drained by an admin for 12 hours.
          action: sinfo -R
