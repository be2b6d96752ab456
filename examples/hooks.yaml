# Teaches a small chat model to answer sums with a bare number, through the functions in hooks.py:
#   tutti preview examples/hooks.yaml && tutti run examples/hooks.yaml
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/sums.jsonl # every sum of two numbers from 1 to 12
assistant_only_loss: true

use_peft: true
lora_target_modules: all-linear

max_steps: 40
learning_rate: 1e-3
logging_steps: 2
eval_strategy: steps
eval_steps: 4

tutti:
  holdout: 16
  preprocess: hooks.py:in_two_wordings
  loss: hooks.py:weighted
  callbacks: [hooks.py:until_learned]
  metrics: [hooks.py:near]
