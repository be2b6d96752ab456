# Teaches a small chat model to answer sums briefly and rightly, from rewards alone:
#   tutti run examples/grpo.yaml && tutti eval grpo
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/sums.jsonl # every sum of two numbers from 1 to 12

reward_funcs:
  - number # a metric of tutti eval, which reads the column "answer"
  - rewards.only_digits # from rewards.py, beside this file
num_generations: 8
max_completion_length: 12

use_peft: true
lora_target_modules: all-linear
lora_dropout: 0

max_steps: 20
per_device_train_batch_size: 32 # completions, so four prompts
learning_rate: 3e-4
logging_steps: 1

tutti:
  holdout: 16
  sample_prompt: What is 20 + 3?
