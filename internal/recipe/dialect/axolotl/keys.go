package axolotl

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/keys"
)

// otherNames has Axolotl's names for keys of the table.
var otherNames = map[string]string{
	"model_name_or_path": "base_model", "model_revision": "revision_of_model",
	"tokenizer_name_or_path": "tokenizer_config", "bnb_4bit_quant_type": "bnb_config_kwargs.bnb_4bit_quant_type",
	"use_bnb_nested_quant": "bnb_config_kwargs.bnb_4bit_use_double_quant",

	"tutti.adapter": "lora_model_dir", "use_dora": "peft_use_dora", "use_rslora": "peft_use_rslora",
	"init_lora_weights": "peft_init_lora_weights",

	"max_length": "sequence_len", "packing": "sample_packing", "tutti.long_rows": "excess_length_strategy",
	"tutti.holdout": "val_set_size",

	"num_train_epochs": "num_epochs", "per_device_train_batch_size": "micro_batch_size",
	"per_device_eval_batch_size": "eval_batch_size", "optim": "optimizer", "lr_scheduler_type": "lr_scheduler",
	"router_aux_loss_coef": "model_config.router_aux_loss_coef",

	"beta": "rl_beta dpo_beta orpo_alpha", "loss_type": "dpo_loss_type", "loss_weights": "dpo_loss_weights",
	"label_smoothing": "dpo_label_smoothing", "use_weighting": "dpo_use_weighting",
	"desirable_weight": "kto_desirable_weight", "undesirable_weight": "kto_undesirable_weight",

	"fsdp_config.cpu_offload":                       "fsdp_config.offload_params fsdp_config.fsdp_offload_params",
	"accelerate_launch_args.fsdp_sharding_strategy": "fsdp_config.sharding_strategy fsdp_config.fsdp_sharding_strategy",
	"accelerate_launch_args.num_processes":          "ray_num_workers",

	"experiment": "wandb_project", "mlflow_experiment": "mlflow_experiment_name",
	"run_name": "wandb_name",
}

// defaults are those in which Axolotl differs from the table.
var defaults = map[string]string{
	"max_length": "512", "tutti.long_rows": "drop", "per_device_train_batch_size": "1", "num_train_epochs": "1",
	"lr_scheduler_type": "cosine", "lora_dropout": "0", "use_bnb_nested_quant": "true", "dtype": "bfloat16",
	"output_dir": "model-out", "save_strategy": "epoch", "save_total_limit": "4", "quantize_moe_experts": "false",
}

// otherValues has Axolotl's further values for keys of the table, each with the one that it stands for. An empty one
// leaves the key open.
var otherValues = map[string]map[string]string{
	"bf16":                   {"auto": "", "full": "true"},
	"tf32":                   {"auto": ""},
	"torch_compile":          {"auto": ""},
	"gradient_checkpointing": {"offload": "true", "offload_disk": "true"},
	"activation_offloading":  {"legacy": "true", "disk": "true", "hidden_states": "true"},
	"attn_implementation":    {"xformers": "sdpa", "flash_attention_4": "flash_attention_2"},
	"tutti.long_rows":        {"raise": "fail"},
	"save_strategy":          {"best": "no"},
}

// otherTools are the table's keys for data that would contradict Axolotl's own.
var otherTools = strings.Fields("dataset_mixture dataset_mixer dataset_splits dataset_configs data_config_path")

// ownKeys have no counterpart in the table. settle translates them.
var ownKeys = []keys.Key{
	{Names: "model_type type_of_model", Type: keys.Check(causalClass)},
	{Names: "base_model_config", Type: keys.Word},
	{Names: "model_config.output_router_logits", Type: keys.Flag},
	{Names: "adapter", Type: keys.OneOf("lora", "qlora", "none")},
	{Names: "peft.loftq_config.loftq_bits", Type: keys.OneOf("4")},
	{Names: "chat_template_jinja", Type: keys.Text},
	{Names: "test_datasets", Type: keys.Sources},
	{Names: "train_on_inputs", Type: keys.Flag},
	{Names: "curriculum_sampling", Type: keys.Flag},
	{Names: "shuffle_merged_datasets", Type: keys.Flag, Default: "true"},
	{Names: "batch_size", Type: keys.Whole(1, 1<<30)},
	{Names: "bfloat16", Type: keys.Flag},
	{Names: "float16", Type: keys.Flag},
	{Names: "float32", Type: keys.Flag},
	{Names: "eager_attention", Type: keys.Flag},
	{Names: "cosine_min_lr_ratio", Type: keys.AnyNumber},
	{Names: "evals_per_epoch", Type: keys.Whole(0, 1<<30)},
	{Names: "saves_per_epoch", Type: keys.Whole(0, 1<<30)},
	{Names: "auto_resume_from_checkpoints", Type: keys.Flag},
	{Names: "lisa_layers_attribute", Type: keys.OneOf("model.layers", "model.language_model.layers")},
	{Names: "rl", Type: keys.Word},
	{Names: "reward_model", Type: keys.Flag},
	{Names: "plugins", Type: keys.Check(knownPlugins)},
	{Names: "tensor_parallel_size", Type: keys.Whole(1, keys.MaxProcs)},
	{Names: "use_wandb", Type: keys.Flag},
	{Names: "wandb_entity", Type: keys.Word},
	{Names: "wandb_mode", Type: keys.OneOf("online", "offline", "disabled")},
	{Names: "use_mlflow", Type: keys.Flag},
	{Names: "mlflow_run_name", Type: keys.Word},
	{Names: "use_tensorboard", Type: keys.Flag},
}

func allKeys() (all []keys.Key) {
	for _, k := range keys.All {
		name := k.Name()
		if slices.Contains(otherTools, name) {
			continue
		}
		k.Names = strings.Join(slices.Concat(strings.Fields(k.Names), namesOf(k)), " ")
		if value, differs := defaults[name]; differs {
			k.Default, k.Defaults = value, nil
		}
		if values := otherValues[name]; values != nil {
			k.Type = alsoTaking(k.Type, values)
		}
		all = append(all, k)
	}
	return slices.Concat(all, ownKeys, imageKeys, ignoredKeys, refusedKeys)
}

func namesOf(k keys.Key) []string {
	name := k.Name()
	names := strings.Fields(otherNames[name])
	if setting, isFSDPs := strings.CutPrefix(name, "fsdp_config."); isFSDPs {
		names = append(names, "fsdp_config.fsdp_"+setting)
	}
	// GRPO's keys stand under trl.
	if strings.Contains(k.Objectives, keys.GRPO) || name == "loss_type" || name == "chat_template_kwargs" {
		names = append(names, "trl."+name)
	}
	return names
}

func alsoTaking(t keys.Type, values map[string]string) keys.Type {
	parse, spellings := t.Parse, []any{}
	for spelling := range values {
		spellings = append(spellings, spelling)
	}
	slices.SortFunc(spellings, func(a, b any) int { return strings.Compare(a.(string), b.(string)) })
	t.Schema = keys.Schema{"anyOf": []keys.Schema{t.Schema, {"enum": spellings}}}
	t.Parse = func(into any, node *yaml.Node) error {
		value, isOther := values[node.Value]
		if !isOther {
			return parse(into, node)
		} else if value == "" {
			return nil
		}
		return parse(into, &yaml.Node{Kind: yaml.ScalarNode, Value: value})
	}
	return t
}
