# Example Prometheus alerts. They assume a scrape job named allotd.
groups:
  - name: allotd
    rules:
      - alert: AllotdDown
        expr: up{job="allotd"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The daemon does not answer. Tasks go on running, but nothing new starts.

      - alert: AllotdCannotWrite
        expr: rate(allotd_http_errors_total{status="503"}[5m]) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Requests get 503. Check the disk or the database, and the daemon's log.

      - alert: AllotdCommitsAreSlow
        expr: histogram_quantile(0.99, rate(allotd_commit_seconds_bucket[10m])) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: One commit in a hundred takes over half a second.

      - alert: AllotdNodesLost
        expr: allotd_nodes{status="lost"} > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} nodes have stopped sending heartbeats."

      - alert: AllotdNodesOvercommitted
        expr: allotd_overcommitted_nodes > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} nodes run more than they can hold, usually foreign work."

      - alert: AllotdQueueBelowItsGuarantee
        expr: allotd_queue_allocated < allotd_queue_guarantee and allotd_queue_pending > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} waits for {{ $labels.resource }} that it is guaranteed."

      - alert: AllotdJobWaitsLong
        expr: allotd_oldest_waiting_job_seconds > 24 * 3600
        labels: {severity: ticket}
        annotations:
          summary: A job has waited for a day. `allotd why` gives the reason.

      - alert: AllotdSchedulerFails
        expr: increase(allotd_scheduler_failures_total[10m]) > 0
        labels: {severity: page}
        annotations:
          summary: The scheduler raised an error or made an illegal decision. See the daemon's log.

      - alert: AllotdClocksDiffer
        expr: allotd_clock_lead_seconds != 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The log's clock and the system's differ. See `allotd clock`.

      - alert: AllotdEvictsOften
        expr: sum without (rule) (increase(allotd_evictions_total[1h])) > 100
        labels: {severity: ticket}
        annotations:
          summary: Much work is being evicted. Consider a longer preemption_delay.

      - alert: AllotdFactsArriveLate
        expr: histogram_quantile(0.9, rate(allotd_event_lateness_seconds_bucket[15m])) > 60
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The scheduler decides on old facts. An agent or a bridge is behind.

      - alert: AllotdEventsParked
        expr: allotd_parked_events > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Facts name a node or an allocation that never appeared. See /v1/parked.
