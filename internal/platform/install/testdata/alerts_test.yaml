# For `promtool test rules`. Each alert has a time at which it must not fire yet, and a namespace for which it must not.
rule_files: [../../../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="tutti-operator", pod="a"}', values: 1+0x9 0+0x60}
      - {series: 'leader_election_master_status{name="tutti-operator", pod="b"}', values: 0+0x9 1+0x9 0+0x60}
      - {series: 'tutti_jobs_blocked{job_namespace="a", reason="ErrImagePull"}', values: 1+0x14 stale}
      - {series: 'tutti_jobs_blocked{job_namespace="a", reason="ImagePullBackOff"}', values: _x15 1+0x60}
      - {series: 'tutti_jobs_blocked{job_namespace="b", reason="Unschedulable"}', values: 1+0x9 stale}
      - {series: 'tutti_gpus_held{job_namespace="a", state="Starting"}', values: 8+0x60}
      - {series: 'tutti_gpus_held{job_namespace="b", state="Running"}', values: 64+0x60}
      - {series: 'tutti_job_restarts_total{job_namespace="a", cause="OOMKilled"}', values: 0+0x29 1+1x9 10+0x30}
      - {series: 'tutti_job_restarts_total{job_namespace="b", cause="Deleted"}', values: 40+0x29 42+0x40}
      - {series: 'tutti_longest_queued_seconds{job_namespace="a", queue="q"}', values: 42000+60x60}
    alert_rule_test:
      - {alertname: TuttiOperatorHasNoLeader, eval_time: 19m, exp_alerts: []}
      - alertname: TuttiOperatorHasNoLeader
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No operator serves PyTorchJobs. Running pods go on, and nothing starts or restarts.
      - {alertname: TuttiJobsBlocked, eval_time: 29m, exp_alerts: []}
      - alertname: TuttiJobsBlocked
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job_namespace: a}
            exp_annotations:
              summary: Jobs in a cannot start. `kubectl get pytorchjobs -o wide` says why.
      - {alertname: TuttiGPUsHeldIdle, eval_time: 29m, exp_alerts: []}
      - alertname: TuttiGPUsHeldIdle
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job_namespace: a}
            exp_annotations: {summary: Jobs in a hold 8 GPUs and are not running.}
      - {alertname: TuttiJobsRestartOften, eval_time: 31m, exp_alerts: []}
      - alertname: TuttiJobsRestartOften
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job_namespace: a, cause: OOMKilled}
            exp_annotations: {summary: "Jobs in a keep restarting, for OOMKilled."}
      - {alertname: TuttiJobQueuedLong, eval_time: 19m, exp_alerts: []}
      - alertname: TuttiJobQueuedLong
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: info, job_namespace: a, queue: q}
            exp_annotations: {summary: A job has waited over 12 hours in the queue q of a.}
