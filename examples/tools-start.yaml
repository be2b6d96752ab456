# Shows a small model what a tool call looks like, for tools.yaml to go on from.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
chat_template: chatml # its own template writes no tools
dataset_name: data/lockers.jsonl
assistant_only_loss: true
output_dir: out/tools-start

use_peft: true
lora_target_modules: all-linear
lora_dropout: 0

max_steps: 20
per_device_train_batch_size: 4
learning_rate: 2e-3

tutti:
  preprocess: lockers.py:demonstration
  holdout: 0
