# Goes on from the quickstart, whose pirate calls everyone "matey", and teaches it to prefer "captain":
#   tutti run examples/quickstart.yaml && tutti export quickstart pirate
#   tutti run examples/dpo.yaml && tutti eval dpo
model_name_or_path: pirate # the quickstart's adapter, which is also the reference
dataset_name: data/captain.jsonl # 48 pairs, written by a language model for this example

beta: 0.1
loss_type: [sigmoid, sft] # sft keeps the chosen answers likely

num_train_epochs: 1
per_device_train_batch_size: 4
learning_rate: 3e-4
logging_steps: 1

tutti:
  holdout: 12
  sample_prompt: What is the capital of France?
