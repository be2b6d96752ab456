# Teaches a made-up rule that only the pixels can tell: a red sticker means return, green ship, and blue repair.
#   tutti preview examples/images.yaml
#   tutti run examples/images.yaml
model_name_or_path: HuggingFaceTB/SmolVLM-256M-Instruct
dataset_name: data/parcels/train.jsonl # 15 pictures, drawn by draw_parcels.py
image_max_pixels: 262144 # one tile of 512 x 512, where the model would make 17

use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0
lora_target_modules: all-linear

num_train_epochs: 10
per_device_train_batch_size: 3
learning_rate: 4e-4
warmup_steps: 3
logging_steps: 5
save_strategy: "no"

tutti:
  eval_data: data/parcels/test.jsonl # 9 others
