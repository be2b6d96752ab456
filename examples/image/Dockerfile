# An image with the trainer's packages, so that pods install nothing and need no package index.
# From the repository's root:
#
#   docker build -f examples/image/Dockerfile -t registry.example.com/trainer:1 .
#   tutti run recipe.yaml --on k8s --image registry.example.com/trainer:1
#
# tutti's own code is not in it: that travels with each job.
ARG BASE=pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
FROM ${BASE}

# Add your own here. datasets is for data on the Hub, bitsandbytes for quantised bases and boto3 for S3.
ARG PACKAGES="transformers peft pyarrow jinja2 datasets bitsandbytes boto3"

# PyTorch, and what was built with it, stay as the base image has them.
COPY trainer/constraints.txt /tmp/constraints.txt
RUN grep -Ev '^(torch|triton|nvidia-|cuda-|numpy|setuptools|sympy|mpmath|networkx)' /tmp/constraints.txt >/tmp/pins.txt \
 && python3 -m pip install --no-cache-dir --constraint /tmp/pins.txt ${PACKAGES} \
 && rm /tmp/constraints.txt /tmp/pins.txt

USER 1000
