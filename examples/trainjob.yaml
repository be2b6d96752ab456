# A plain TrainJob whose nodes add up their ranks. It runs here, and on a cluster that has Kubeflow Trainer.
#   tutti run examples/trainjob.yaml
#   tutti run examples/trainjob.yaml --on k8s --nodes 3
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: hello}
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    numNodes: 2
    numProcPerNode: 1
    command: [torchrun, --no-python, python3, -c]
    args:
      - |
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        print(dist.get_world_size(), "ranks sum to", total.item())
        dist.destroy_process_group()
