package recipe

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// axolotlKeys are Axolotl's most common keys that TRL names otherwise, with TRL's.
var axolotlKeys = [][2]string{
	{"base_model", "model_name_or_path"},
	{"adapter", "use_peft: true"},
	{"sequence_len", "max_length"},
	{"sample_packing", "packing"},
	{"micro_batch_size", "per_device_train_batch_size"},
	{"num_epochs", "num_train_epochs"},
	{"val_set_size", "tutti.holdout"},
	{"lr_scheduler", "lr_scheduler_type"},
	{"optimizer", "optim"},
	{"lora_target_linear", "lora_target_modules: all-linear"},
	{"train_on_inputs", "assistant_only_loss, with the opposite value"},
}

// refuseAxolotl gives one problem for such a file, where its keys would give dozens.
func refuseAxolotl(file string, root *yaml.Node) error {
	has := func(name string) bool {
		key, _ := document.Find(root, name)
		return key != nil
	}
	// A lone base_model is a slip, which gets its own suggestion.
	telling := []string{mixtureKey, "adapter", "sequence_len", "micro_batch_size", "sample_packing", "val_set_size"}
	if !has("base_model") || has("model_name_or_path") || !slices.ContainsFunc(telling, has) {
		return nil
	}
	var renames []string
	for _, pair := range axolotlKeys {
		if has(pair[0]) {
			renames = append(renames, pair[0]+" is "+pair[1])
		}
	}
	return document.Problem{File: file, Message: "this is an Axolotl config, which tutti does not read. " +
		"Start from `tutti init`, where " + strings.Join(renames, "; ") + ". " +
		"Your data needs no change: list each path under datasets, without its type"}
}
