# A plain JobSet whose pods add up their ranks. It runs here, and on a cluster that has JobSet.
#   tutti run examples/jobset.yaml
#   tutti run examples/jobset.yaml --on k8s --nodes 3
apiVersion: v1
kind: ConfigMap
metadata: {name: hello}
data:
  sum.py: |
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    print(dist.get_world_size(), "ranks sum to", total.item())
    dist.destroy_process_group()
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: hello}
spec:
  replicatedJobs:
    - name: workers
      template:
        spec:
          parallelism: 2
          completions: 2
          backoffLimit: 0
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: train
                  image: docker.io/pytorch/pytorch:2.11.0-cuda12.8-cudnn9-runtime
                  command: [bash, -c, "torchrun --node-rank $JOB_COMPLETION_INDEX /code/sum.py"]
                  env:
                    - {name: PET_NNODES, value: "2"}
                    - {name: PET_MASTER_ADDR, value: hello-workers-0-0.hello}
                  volumeMounts: [{name: code, mountPath: /code}]
              volumes: [{name: code, configMap: {name: hello}}]
