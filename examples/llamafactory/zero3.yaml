# LLaMA-Factory's own keys: LoRA with DeepSpeed ZeRO-3 on two nodes, which may be CPUs. See docs/llamafactory.md.
#   tutti run examples/llamafactory/zero3.yaml
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
stage: sft
do_train: true
finetuning_type: lora
lora_target: all
deepspeed: deepspeed.json

dataset_dir: .
dataset: pirate
template: smollm2

per_device_train_batch_size: 2
gradient_accumulation_steps: 1
learning_rate: 1e-3
num_train_epochs: 1
logging_steps: 1

tutti:
  nodes: 2
