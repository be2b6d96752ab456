# A controller that is starved of CPU would lose its lease, and exit.
apiVersion: v1
kind: ConfigMap
metadata: {name: jobset-manager-config, namespace: jobset-system}
data:
  controller_manager_config.yaml: |
    apiVersion: config.jobset.x-k8s.io/v1alpha1
    kind: Configuration
    leaderElection: {leaderElect: false}
