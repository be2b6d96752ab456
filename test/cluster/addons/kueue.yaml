# Kueue queues the kinds of job that tutti makes, and has no say in other tests' pods.
apiVersion: v1
kind: ConfigMap
metadata: {name: kueue-manager-config, namespace: kueue-system}
data:
  controller_manager_config.yaml: |
    apiVersion: config.kueue.x-k8s.io/v1beta2
    kind: Configuration
    health: {healthProbeBindAddress: ":8081"}
    leaderElection: {leaderElect: false}
    integrations:
      frameworks:
      - batch/job
      - jobset.x-k8s.io/jobset
      - kubeflow.org/pytorchjob
      - ray.io/rayjob
      - trainer.kubeflow.org/trainjob
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: kueue-mutating-webhook-configuration}
webhooks:
- {name: mpod.kb.io, $patch: delete}
- {name: mdeployment.kb.io, $patch: delete}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: kueue-validating-webhook-configuration}
webhooks:
- {name: vpod.kb.io, $patch: delete}
- {name: vdeployment.kb.io, $patch: delete}
