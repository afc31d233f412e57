# Prometheus alert rules for mounts, on what latchfs-metrics.timer writes. monitoring.md says what to do about each.
groups:
  - name: latchfs
    rules:
      - alert: LatchfsMountMissing
        expr: latchfs_mount_state{state="missing"} == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.mountpoint }} is not mounted on {{ $labels.instance }}"}
      - alert: LatchfsMountDead
        expr: sum without (state) (latchfs_mount_state{state=~"dead|hung"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.mountpoint }} on {{ $labels.instance }} is dead or hung"}
      - alert: LatchfsMountInDoubt
        expr: latchfs_mount_state{state="in_doubt"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.mountpoint }} on {{ $labels.instance }} cannot renew its lease"}
      - alert: LatchfsMountFenced
        expr: latchfs_mount_fenced_files > 0 or increase(latchfs_mount_lost_locks_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Programs have lost locks in {{ $labels.mountpoint }} on {{ $labels.instance }}"}
      - alert: LatchfsMountUnhealthy
        expr: >-
          latchfs_mount_healthy == 0 and latchfs_mount_up == 1
          unless ignoring (state) latchfs_mount_state{state="in_doubt"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Locks or reads fail in {{ $labels.mountpoint }} on {{ $labels.instance }}"}
      - alert: LatchfsDirectoryLocks
        expr: increase(latchfs_mount_directory_locks_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "A directory in {{ $labels.mountpoint }} was locked on {{ $labels.instance }} alone"}
      - alert: LatchfsMetricsStale
        expr: time() - latchfs_metrics_timestamp_seconds > 300
        labels: {severity: warning}
        annotations: {summary: "The metrics of the mounts on {{ $labels.instance }} are out of date"}
