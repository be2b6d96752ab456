apiVersion: v2
name: tutti
description: A drop-in operator for Kubeflow's PyTorchJob
type: application
# A release packages the chart under its own version.
version: 0.0.0
kubeVersion: ">=1.30.0-0"
