# fms-hf-tuning's keys, from a queue to an endpoint. It is sized for CPUs; add --gpus 1 for GPUs.
#   tutti run examples/tune-and-serve.yaml --on k8s --queue team-a --set save_model_dir=s3://BUCKET/pirate
#   tutti serve tune-and-serve --on k8s
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
training_data_path: data/pirate.jsonl # or s3://BUCKET/KEY
assistant_only_loss: true
peft_method: lora
r: 16
target_modules: all-linear
num_train_epochs: 2
per_device_train_batch_size: 2
learning_rate: 1e-3

tutti:
  nodes: 2
  holdout: 8
