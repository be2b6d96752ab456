# Teaches a small chat model to answer like a pirate. The keys are TRL's; see docs/recipes.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
dataset_name: data/pirate.jsonl # 60 short chats, written by a language model for this example
assistant_only_loss: true

use_peft: true
lora_target_modules: all-linear

num_train_epochs: 2
per_device_train_batch_size: 2
learning_rate: 1e-3
logging_steps: 1
eval_strategy: epoch

tutti:
  procs: 2 # two ranks
  holdout: 8 # rows kept out of training, to measure on
  sample_prompt: What is the capital of France?
