package recipe

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	noPadding   = "batches have no padding"
	ownSharding = "FSDP2 wraps each block and loads weights shard by shard"
	ownLaunch   = "tutti arranges the rendezvous"
	ownLoader   = "the data is tokenised once, into a store that ranks share"
	noCompiling = "the trainer does not compile or offload activations"
)

func anything(*yaml.Node) error { return nil }

func orAuto(parse parser) parser {
	return func(node *yaml.Node) error {
		if strings.EqualFold(node.Value, "auto") {
			return nil
		}
		return parse(node)
	}
}

// idleIf makes keys that have no effect, provided that their value passes check.
func (d *draft) idleIf(reason string, check parser, prefix, names string) []key {
	var keys []key
	for name := range strings.FieldsSeq(names) {
		keys = append(keys, named(prefix+name, func(node *yaml.Node) error {
			d.ignore(reason, prefix+name)
			return check(node)
		}))
	}
	return keys
}

func (d *draft) idleKey(reason, names string) []key { return d.idleIf(reason, anything, "", names) }

// idleKeys are those whose job tutti does in its own way. Each gives a notice, and none changes what is learned.
func (d *draft) idleKeys() []key {
	isFlag, isCount, isWord := flag(new(bool)), atLeast(new(int), 0), word(new(string))
	const launch = "accelerate_launch_args."
	return slices.Concat(
		d.idleIf(noPadding, isFlag, "", "padding_free group_by_length eval_packing"),
		d.idleIf(noPadding, orAuto(isCount), "", "pad_to_multiple_of"),
		d.idleIf(noPadding, isWord, "", "length_column_name"),
		d.idleIf(ownLoader, isCount, "", "dataset_batch_size dataset_num_proc dataloader_num_workers dataloader_prefetch_factor"),
		d.idleIf(ownLoader, isFlag, "", "dataloader_pin_memory dataloader_persistent_workers remove_unused_columns dataset_streaming"),
		d.idleIf(ownLoader, isFlag, "", "streaming dataloader_in_order"),
		d.idleIf(ownLoader, isWord, "", "dataloader_multiprocessing_context"),
		d.idleIf("every example ends in exactly one stop token", isFlag, "dataset_kwargs.", "append_concat_token"),
		d.idleIf("activations are always recomputed without re-entry", isFlag, "",
			"gradient_checkpointing_kwargs.use_reentrant activation_checkpointing_kwargs.use_reentrant"),
		d.idleIf(ownSharding, isFlag, "fsdp_config.", "cpu_ram_efficient_loading sync_module_states use_orig_params limit_all_gathers forward_prefetch"),
		d.idleIf(ownSharding, anything, "fsdp_config.", "version backward_prefetch auto_wrap_policy transformer_layer_cls_to_wrap state_dict_type min_num_params"),
		d.idleIf(ownSharding, anything, launch, "fsdp_auto_wrap_policy fsdp_backward_prefetch fsdp_backward_prefetch_policy fsdp_forward_prefetch "+
			"fsdp_state_dict_type fsdp_cpu_ram_efficient_loading fsdp_sync_module_states fsdp_use_orig_params fsdp_version"),
		d.idleIf(ownLaunch, isWord, launch, "main_process_ip main_process_port machine_rank rdzv_backend same_network multi_gpu"),
		d.idleIf("DDP always allows for unused parameters", isFlag, "", "ddp_find_unused_parameters"),
		d.idleKey(ownLaunch, "local_rank"),
		d.idleKey("tutti sets DDP up itself", "ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ignore_bias_buffers"),
		d.idleIf(noCompiling, isFlag, "", "torch_compile activation_offloading"),
		d.idleKey(noCompiling, "torch_compile_backend torch_compile_mode"),
		d.idleKey("tutti chooses its kernels and manages its memory",
			"liger_kernel_config use_cache torch_empty_cache_steps"),
		d.idleKey("evaluation runs in the precision of training, and keeps only sums", "bf16_full_eval fp16_full_eval "+
			"prediction_loss_only eval_do_concat_batches eval_use_gather_object eval_accumulation_steps "+
			"include_for_metrics batch_eval_metrics"),
		d.idleKey("tutti has its own logs",
			"log_on_each_node log_level_replica logging_nan_inf_filter debug skip_memory_metrics"),
		d.idleKey("Trackio is not among the trackers", "trackio_space_id trackio_bucket_id trackio_static_space_id"),
		d.idleKey("only the finished model is pushed", "hub_always_push"),
		d.idleKey("tutti saves one checkpoint for all nodes, also when it is stopped, and resumes all of it",
			"save_on_each_node enable_jit_checkpoint restore_callback_states_from_checkpoint"),
		d.idleIf("the trainer never resizes embeddings", isCount, "", "embedding_size_multiple_of"),
		d.idleIf("a 4-bit base is sharded as the bytes that it is", isWord, "", "bnb_4bit_quant_storage"),
		d.idleIf("checkpoints always hold what resuming needs", isFlag, "", "save_only_model"),
		d.idleIf("tutti draws its own progress bar", isFlag, "", "disable_tqdm"),
		// The trainer always does what these ask.
		[]key{
			named("include_tokens_per_second", isFlag), named("include_num_input_tokens_seen", isWord),
			named("do_train", func(node *yaml.Node) error {
				if isOff(node) {
					d.ignore("a recipe always trains, as in TRL's scripts; `tutti eval` only evaluates", "do_train")
				}
				return isFlag(node)
			}),
			named("save_safetensors", oneOf(new(string), "true", "yes=true")),
			named("average_tokens_across_devices", oneOf(new(string), "true", "yes=true")),
		},
	)
}
