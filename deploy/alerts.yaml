# Rules for Prometheus. docs/monitoring.md describes the metrics.
groups:
  - name: tutti
    rules:
      - alert: TuttiOperatorHasNoLeader
        expr: absent(leader_election_master_status{name="tutti-operator"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No operator serves PyTorchJobs. Running pods go on, and nothing starts or restarts.
      - alert: TuttiJobsBlocked
        # One fault may change its reason, as between ErrImagePull and ImagePullBackOff.
        expr: sum by (job_namespace) (tutti_jobs_blocked) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs in {{ $labels.job_namespace }} cannot start. `kubectl get pytorchjobs -o wide` says why.
      - alert: TuttiGPUsHeldIdle
        expr: sum by (job_namespace) (tutti_gpus_held{state!="Running"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs in {{ $labels.job_namespace }} hold {{ $value }} GPUs and are not running.
      - alert: TuttiJobsRestartOften
        expr: sum by (job_namespace, cause) (increase(tutti_job_restarts_total[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: Jobs in {{ $labels.job_namespace }} keep restarting, for {{ $labels.cause }}.
      - alert: TuttiJobQueuedLong
        expr: max by (job_namespace, queue) (tutti_longest_queued_seconds) > 12 * 3600
        labels: {severity: info}
        annotations:
          summary: A job has waited over 12 hours in the queue {{ $labels.queue }} of {{ $labels.job_namespace }}.
