# A controller that is starved of CPU would lose its lease, and exit.
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeflow-trainer-config, namespace: kubeflow-system}
data:
  controller_manager_config.yaml: |
    apiVersion: config.trainer.kubeflow.org/v1alpha1
    kind: Configuration
    leaderElection: {leaderElect: false}
    # This release crashes without a host.
    webhook: {host: ""}
