# Teaches a model that mostly guesses to ask a tool, for codes that it cannot know:
#   tutti run examples/tools-start.yaml && tutti run examples/tools.yaml --procs 2 && tutti eval tools
model_name_or_path: out/tools-start
dataset_name: data/lockers.jsonl

tools: [lockers.py:look_up]
reward_funcs: [number] # compares the last turn with the column "answer"
num_generations: 8
num_generations_eval: 2
max_completion_length: 72 # for all turns and results
max_tool_calling_iterations: 1

lora_dropout: 0
max_steps: 6
per_device_train_batch_size: 8 # rollouts, so one prompt for each rank
learning_rate: 3e-4
lr_scheduler_type: constant
logging_steps: 1
save_steps: 2

tutti:
  holdout: 16
