# Prometheus alert rules for latchd, scraped by a job named latchd. monitoring.md says what to do about each.
groups:
  - name: latchd
    rules:
      - alert: LatchdDown
        expr: up{job="latchd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: LatchdNotGranting
        expr: latchd_granting == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} grants no locks"}
      - alert: LatchdStateUnwritable
        expr: latchd_state_unwritable == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot write its state directory"}
      - alert: LatchdForeignMounts
        expr: increase(latchd_foreign_requests_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses mounts of another service, as after lost state"}
      - alert: LatchdLocksLost
        expr: increase(latchd_lost_locks_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} took locks from a host"}
      - alert: LatchdHostLost
        expr: increase(latchd_expiries_total[10m]) > 0 unless increase(latchd_lost_locks_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} gave up on a silent host, which may have held locks"}
      - alert: LatchdUnorderedWrites
        expr: increase(latchd_unordered_write_backs_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Two hosts of {{ $labels.instance }} store to one mapped file with no lock"}
      - alert: LatchdRestarted
        expr: changes(latchd_epoch[15m]) > 0 unless changes(latchd_epoch[15m]) > 10
        labels: {severity: info}
        annotations: {summary: "{{ $labels.instance }} restarted, or its cluster changed members"}
      - alert: LatchdRecoveringOften
        expr: changes(latchd_epoch[15m]) > 10
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps restarting or changing members"}
      - alert: LatchdWaitersStuck
        expr: latchd_waiters > 0 and increase(latchd_grants_total[5m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Calls wait on {{ $labels.instance }}, and none is granted"}
      - alert: LatchdLongWait
        expr: latchd_oldest_waiter_seconds > 900
        labels: {severity: warning}
        annotations: {summary: "A lock call has waited on {{ $labels.instance }} for over 15 minutes"}
      - alert: LatchdRefusing
        expr: increase(latchd_refusals_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused a lock or a mount"}
      - alert: LatchdOverloaded
        expr: rate(latchd_deferred_requests_total[5m]) > 0.1 * rate(latchd_exchanges_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is delaying lock calls"}
      - alert: LatchdConnectionsNearLimit
        expr: latchd_connections > 0.8 * latchd_max_connections
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is running out of connections"}
      - alert: LatchdUnauthorized
        expr: increase(latchd_unauthorized_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps getting requests with a wrong key"}
      - alert: LatchdReloadFailed
        expr: increase(latchd_failed_reloads_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} could not reread a key or its certificate"}
      - alert: LatchdLogBlocked
        expr: increase(latchd_dropped_log_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is dropping log lines"}
