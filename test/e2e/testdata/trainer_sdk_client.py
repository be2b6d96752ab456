"""Starts a TrainJob with Kubeflow's SDK, and prints its name."""

import sys

from kubeflow.trainer import CustomTrainer, KubernetesBackendConfig, TrainerClient


def greet():
    import os

    print("rank", os.environ["RANK"], "of", os.environ["WORLD_SIZE"])


client = TrainerClient(KubernetesBackendConfig(namespace=sys.argv[1]))
print(client.train(runtime=client.get_runtime("torch-distributed"), trainer=CustomTrainer(func=greet, num_nodes=2)))
