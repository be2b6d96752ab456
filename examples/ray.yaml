# The quickstart on two nodes of a Ray cluster; see docs/ray.md.
#   tutti run examples/ray.yaml --address http://HEAD:8265 --set output_dir=s3://BUCKET/pirate
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/pirate.jsonl # is uploaded with the job
assistant_only_loss: true
use_peft: true
lora_target_modules: all-linear
num_train_epochs: 2
per_device_train_batch_size: 2
learning_rate: 1e-3
logging_steps: 1

tutti:
  nodes: 2
  cpu: 2 # for each node, and so its rank's threads
  holdout: 8
