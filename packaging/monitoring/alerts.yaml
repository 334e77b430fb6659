# Prometheus alert rules for hosts that are scraped as the job "moontail". The thresholds are a place to start.
groups:
  - name: moontail
    rules:
      - alert: MoontailHostDown
        expr: up{job="moontail"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Postgres keeps WAL for as long as no host captures."

      - alert: MoontailNoLeader
        expr: max by (job) (moontail_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Every host stands by, so nothing is captured. Check the database of state_url.

      - alert: MoontailEntryNotRunning
        expr: moontail_entry_running{kind!="process.lua"} == 0 and on (job, instance) moontail_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.entry }} is not running. `moontail status` says why."

      - alert: MoontailSourceHoldsWal
        expr: moontail_source_wal_held_bytes > 5 * 1024 ^ 3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The slot of {{ $labels.source }} holds {{ $value | humanize1024 }}B of WAL."

      - alert: MoontailSubscriptionStopped
        expr: moontail_subscription_state{state=~"dead|stale"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} is {{ $labels.state }}. `moontail status` names the command that recovers it."

      - alert: MoontailSubscriptionFailing
        expr: moontail_subscription_failed_attempts > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has failed {{ $value }} times in a row."

      - alert: MoontailSubscriptionNeedsBackfill
        expr: moontail_subscription_needs_backfill > 0
        labels: {severity: warning}
        annotations:
          summary: "The copy that {{ $labels.subscription }} keeps may be wrong until it is backfilled."

      - alert: MoontailSubscriptionHasDeadLetters
        expr: moontail_subscription_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has dead letters. `moontail subscription dead-letters` lists them."

      - alert: MoontailSubscriptionBehind
        expr: moontail_subscription_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} is {{ $value | humanizeDuration }} behind."

      - alert: MoontailSubscriptionHoldsJournal
        expr: >-
          moontail_subscription_held_bytes
          > on (job, instance, source) group_left moontail_source_journal_limit_bytes
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} holds the journal of {{ $labels.source }} past its limit."

      - alert: MoontailSubscriptionAboutToExpire
        expr: >-
          moontail_subscription_expires_in_seconds < 2 * 86400
          and on (job, instance, subscription) moontail_subscription_lag_seconds > 3600
        labels: {severity: critical}
        annotations:
          summary: "Events that {{ $labels.subscription }} has not consumed expire in {{ $value | humanizeDuration }}."
