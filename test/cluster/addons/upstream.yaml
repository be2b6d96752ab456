# The default init image, alpine, cannot be pulled here.
apiVersion: apps/v1
kind: Deployment
metadata: {name: training-operator, namespace: kubeflow}
spec:
  template:
    spec:
      containers:
      - name: training-operator
        args: [--pytorch-init-container-image=localhost/tutti-test/torch:1]
