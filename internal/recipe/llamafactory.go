package recipe

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// LlamaFactorySettings is what LLaMA-Factory is given beside a Recipe's model and output (trainer/tutti_trainer/llamafactory).
type LlamaFactorySettings struct {
	Arguments map[string]any `json:"arguments"`
	// Datasets are the entries of dataset_info.json that the recipe uses.
	Datasets []LlamaFactoryDataset `json:"datasets,omitempty"`
	// Inputs are the arguments that name files, folders or Hub ids.
	Inputs map[string][]string `json:"inputs,omitempty"`
}

// LlamaFactoryDataset is one entry of dataset_info.json. Path, if it is local, replaces the value of the entry's Key.
type LlamaFactoryDataset struct {
	Name  string         `json:"name"`
	Entry map[string]any `json:"entry"`
	Key   string         `json:"key,omitempty"`
	Path  string         `json:"path,omitempty"`
}

// llamaFactoryKinds has a line for each key of the pinned release: its name, and its type or its choices.
//
//go:embed llamafactory_keys.txt
var llamaFactoryKinds string

var (
	// Keys that mean the same in every dialect, and that tutti acts on itself.
	sharedWithLlamaFactory = strings.Fields("model_name_or_path model_revision trust_remote_code output_dir overwrite_output_dir " +
		"resume_from_checkpoint save_total_limit tutti.save_every use_cpu ddp_timeout")
	// Keys of LLaMA-Factory's own launcher for Ray, in this release and in earlier ones.
	llamaFactoryLaunchKeys = strings.Fields("ray_num_workers ray_init_kwargs ray_run_name ray_storage_path resources_per_worker " +
		"placement_strategy master_addr master_port local_rank")
)

func (d *draft) llamaFactoryKeys() []key {
	keys := slices.DeleteFunc(d.trainerKeys(), func(k key) bool { return !slices.Contains(sharedWithLlamaFactory, k.names[0]) })
	keys = slices.Concat(keys, d.trackerKeys(), d.hubKeys(), d.placementKeys())
	for _, name := range llamaFactoryLaunchKeys {
		keys = append(keys, named(name, func(*yaml.Node) error { return nil }))
	}
	own := names(keys)
	for line := range strings.Lines(llamaFactoryKinds) {
		if name, kind, _ := strings.Cut(strings.TrimSpace(line), " "); !slices.Contains(own, name) {
			keys = append(keys, named(name, func(node *yaml.Node) error {
				value, err := llamaFactoryValue(kind, node)
				if err == nil {
					d.LlamaFactory.Arguments[name] = value
				}
				return err
			}))
		}
	}
	return keys
}

// llamaFactoryValue converts a value to its key's type, which LLaMA-Factory does not check.
func llamaFactoryValue(kind string, node *yaml.Node) (value any, err error) {
	switch kind {
	case "secret":
		return nil, errors.New("is a credential, and would be written to the job; export it instead, as with HF_TOKEN")
	case "flag":
		return parsed(flag, node)
	case "whole":
		return parsed(func(into *int) parser { return whole(into, -1, math.MaxInt32) }, node)
	case "number":
		if number, ok := numeric(node); ok {
			return number, nil
		}
		return nil, expected("a number", node)
	case "text":
		if node.Kind == yaml.SequenceNode {
			list, err := parsed(words, node)
			return strings.Join(list, ","), err
		}
		return parsed(text, node)
	case "any":
		if err = node.Decode(&value); err == nil {
			_, err = json.Marshal(value)
		}
		if err != nil {
			return nil, expected("plain numbers and text", node)
		}
		return value, nil
	}
	choices := strings.Split(kind, "|")
	if slices.Contains(choices, "no") {
		choices = append(choices, "false=no")
	}
	return parsed(func(into *string) parser { return oneOf(into, choices...) }, node)
}

func parsed[T any](parse func(*T) parser, node *yaml.Node) (value T, err error) {
	err = parse(&value)(node)
	return value, err
}

func (f *LlamaFactorySettings) text(name string) string {
	value, _ := f.Arguments[name].(string)
	return strings.TrimSpace(value)
}

// list splits as LLaMA-Factory does.
func (f *LlamaFactorySettings) list(name string) (items []string) {
	for item := range strings.SplitSeq(f.text(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (d *draft) settleLlamaFactory() {
	f := d.LlamaFactory
	if stage := f.text("stage"); stage == "rm" || stage == "ppo" {
		d.fail("stage", "LLaMA-Factory cannot resume %s from a checkpoint, so tutti does not run it; it runs sft, pt, dpo and kto", stage)
	}
	if f.Arguments["do_train"] == false {
		d.fail("do_train", "tutti only trains; evaluate or predict with llamafactory-cli, which is beside `tutti env --llamafactory`")
	} else if !d.has("do_train") {
		d.notice("do_train is not set, and is taken as true")
	}
	if f.Arguments["save_only_model"] == true {
		d.ignore("a restart needs the optimizer's state", "save_only_model")
	}
	f.Arguments["do_train"] = true
	delete(f.Arguments, "save_only_model")
	d.ignore("tutti starts the ranks; see --on, --nodes and --procs", llamaFactoryLaunchKeys...)
	// Serving and exporting go by these.
	d.Model.Bits, _ = f.Arguments["quantization_bit"].(int)
	if method := f.text("finetuning_type"); method != "full" && method != "freeze" {
		rank, _ := f.Arguments["lora_rank"].(int)
		d.Lora = &Lora{R: cmp.Or(rank, 8), Bias: "none", Dora: f.Arguments["use_dora"] == true, ModulesToSave: f.list("additional_target")}
	}
	d.settleTrackers()
	d.settleLlamaFactoryHub()
	d.settlePlacement()
}

// settleLlamaFactoryHub has tutti push. LLaMA-Factory's own push is public, and sends checkpoints as they are saved.
func (d *draft) settleLlamaFactoryHub() {
	f := d.LlamaFactory
	if revision := f.text("hub_revision"); d.pushToHub && revision != "" && revision != "main" {
		d.fail("hub_revision", "tutti pushes only to the main branch; remove this key, and name another hub_model_id")
	}
	d.ignore("only the finished model is pushed", "hub_always_push")
	delete(f.Arguments, "hub_revision")
	delete(f.Arguments, "hub_always_push")
	d.settleHub()
}

// Compiler is what DeepSpeed needs to build its operators for a CPU, or "" if this recipe uses none.
func (f *LlamaFactorySettings) Compiler(gpus int) string {
	if f == nil {
		return ""
	}
	config, inline := f.Arguments["deepspeed"].(map[string]any)
	zero, _ := config["zero_optimization"].(map[string]any)
	offload, _ := zero["offload_optimizer"].(map[string]any)
	if (inline || f.Inputs["deepspeed"] != nil) && gpus == 0 || config["optimizer"] != nil || offload != nil && offload["device"] != "none" {
		return "c++"
	}
	return ""
}

// StacksAdapters reports whether the adapter that trains may lie on top of others. It is false for nil.
func (f *LlamaFactorySettings) StacksAdapters() bool {
	if f == nil {
		return false
	}
	count := len(f.Inputs["adapter_name_or_path"])
	return count > 1 || count == 1 && f.Arguments["create_new_adapter"] == true
}

// UsesDeepSpeed is false for nil.
func (f *LlamaFactorySettings) UsesDeepSpeed() bool {
	return f != nil && (f.Arguments["deepspeed"] != nil || f.Inputs["deepspeed"] != nil)
}
