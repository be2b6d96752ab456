apiVersion: apps/v1
kind: Deployment
metadata: {name: kuberay-operator}
spec:
  template:
    spec:
      containers:
      - name: kuberay-operator
        args: [--enable-leader-election=false]
