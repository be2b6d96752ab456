# For docs/tutorial-planning.md. The model's folder has only a shape, which is all that `tutti check --no-data` reads.
model_name_or_path: ./70b
dataset_name: ../data/pirate.jsonl
max_length: 4096
per_device_train_batch_size: 2
max_steps: 2000
bf16: true
