# A dry run of this passes once Trainer's webhooks answer and know the runtime, and Kueue's if it is there.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {generateName: probe-, namespace: default}
spec:
  runtimeRef: {name: torch-distributed}
