# Prometheus rules for what lock-metrics.lua exports. The thresholds are starting points.
groups:
  - name: redis-locks
    rules:
      # The exporter can give a value only the label `key`, so these make `le` from it.
      - record: instance_le:redis_lock_wait_ms:rate5m
        expr: |
          sum without (key, filename) (label_replace(
            rate(redis_script_values{key=~"lock_wait_ms_le_.+"}[5m]), "le", "$1", "key", ".+_le_(.+)"))
      - record: instance_le:redis_lock_hold_ms:rate5m
        expr: |
          sum without (key, filename) (label_replace(
            rate(redis_script_values{key=~"lock_hold_ms_le_.+"}[5m]), "le", "$1", "key", ".+_le_(.+)"))

      - alert: RedisLockGrantsStopped
        expr: redis_script_values{key="lock_grants_stopped"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The server grants no lock. INFO lock has the cause, in lock_grants_stopped_by.

      - alert: RedisLockUnprotected
        expr: redis_script_values{key="lock_restart_guard_failing"} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The restart guard's file cannot be written, so a crash could give a lock a second holder.

      - alert: RedisLockStuck
        expr: redis_script_values{key="lock_longest_wait_ms"} > 60000
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A caller has waited over a minute for a lock. LOCK.TOP shows which.

      - alert: RedisLockHot
        expr: redis_script_values{key="lock_longest_queue"} > 100
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over 100 callers are waiting for one lock. LOCK.TOP shows which.

      - alert: RedisLockWaitsSlow
        expr: histogram_quantile(0.99, instance_le:redis_lock_wait_ms:rate5m) > 1000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: More than one grant in 100 comes after a wait of over a second.

      - alert: RedisLockLost
        expr: increase(redis_script_values{key="lock_notheld_total"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A holder found that it had lost its lock, so its work may have overlapped another's.

      - alert: RedisLockDeadlocks
        expr: increase(redis_script_values{key="lock_deadlocks_total"}[5m]) > 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: Calls keep being refused with DEADLOCK. The server's log names the keys.

      - alert: RedisLockMetricsMissing
        expr: redis_up == 1 unless on (job, instance) redis_script_values{key="lock_longest_queue"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The exporter lacks its script or the right to LOCK.TOP, or the server lacks a module that has it.
