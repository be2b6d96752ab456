# Routes support tickets, and forgets the rest unless tutti.retain is on (docs/forgetting.md).
# The rows are model-written and model-labelled.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/router/train.jsonl
assistant_only_loss: true
use_peft: true
lora_target_modules: all-linear
learning_rate: 1e-3
num_train_epochs: 3
tutti:
  eval_data: data/router/test.jsonl
