# A model of 135M parameters learns from one of 360M how to answer a product:
#   tutti run examples/distill.yaml && tutti eval distill
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
teacher_model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: data/products.jsonl # every product of two numbers from 2 to 12; only tutti eval reads the answers

beta: 0.5 # between the two KL divergences
max_completion_length: 24

use_peft: true
lora_target_modules: all-linear
lora_dropout: 0

max_steps: 12
per_device_train_batch_size: 8
learning_rate: 1e-3
logging_steps: 1

tutti:
  holdout: 25
  compare: false # tutti eval compares, and asks the teacher too
  sample_prompt: What is 20 times 3?
