# Teaches a small chat model GSM8K's way of answering, which ends in "#### n". It is sized for two CPU cores;
# remove max_steps and max_eval_samples for the whole data set.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: openai/gsm8k # Cobbe et al., OpenAI, MIT licence
dataset_config: main
assistant_only_loss: true

use_peft: true
lora_target_modules: all-linear

max_steps: 30
per_device_train_batch_size: 2
learning_rate: 1e-3
logging_steps: 5
eval_strategy: epoch
max_eval_samples: 24

tutti:
  procs: 2
