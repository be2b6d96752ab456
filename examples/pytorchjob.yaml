# A plain PyTorchJob whose two replicas add up their ranks. It runs here, and on a cluster under either operator.
#   tutti run examples/pytorchjob.yaml
#   kubectl apply -f examples/pytorchjob.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: sum-ranks}
data:
  sum.py: |
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print("sum:", total.item())
    dist.destroy_process_group()
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: sum-ranks}
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master: &replica
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch
              command: [torchrun, /code/sum.py]
              volumeMounts: [{name: code, mountPath: /code}]
          volumes: [{name: code, configMap: {name: sum-ranks}}]
    Worker: *replica
