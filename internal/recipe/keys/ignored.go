package keys

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// The reasons that several ignored keys share.
const (
	NoPadding   = "batches have no padding"
	OwnLoader   = "the data is tokenised once, into a store that ranks share"
	ownSharding = "FSDP2 wraps each block and loads weights shard by shard"
	ownLaunch   = "tutti arranges the rendezvous"
	noCompiling = "the trainer does not compile"
)

// ignored makes keys that have no effect. Their values must still be of the type.
func ignored(reason string, t Type, names string) []Key { return ignoredIn("", reason, t, names) }

func ignoredIn(prefix, reason string, t Type, names string) (keys []Key) {
	for name := range strings.FieldsSeq(names) {
		keys = append(keys, Key{Names: prefix + name, Type: t, Ignored: reason})
	}
	return keys
}

const alwaysDone = "tutti always does this."

// ignoredKeys are those whose job tutti does in its own way. None changes what is learned.
var ignoredKeys = slices.Concat(
	ignored(NoPadding, Flag, "padding_free group_by_length eval_packing"),
	ignored(NoPadding, orAuto(atLeast(0)), "pad_to_multiple_of"),
	ignored(NoPadding, Word, "length_column_name"),
	ignored(OwnLoader, atLeast(0),
		"dataset_batch_size dataset_num_proc dataloader_num_workers dataloader_prefetch_factor"),
	ignored(OwnLoader, Flag,
		"dataloader_pin_memory dataloader_persistent_workers remove_unused_columns dataset_streaming"),
	ignored(OwnLoader, Flag, "streaming dataloader_in_order"),
	ignored(OwnLoader, Word, "dataloader_multiprocessing_context"),
	ignoredIn("dataset_kwargs.", "every example ends in exactly one stop token", Flag, "append_concat_token"),
	ignored("activations are always recomputed without re-entry", Flag,
		"gradient_checkpointing_kwargs.use_reentrant activation_checkpointing_kwargs.use_reentrant"),
	ignoredIn("fsdp_config.", ownSharding, Flag,
		"cpu_ram_efficient_loading sync_module_states use_orig_params limit_all_gathers forward_prefetch"),
	ignoredIn("fsdp_config.", ownSharding, Anything,
		"version backward_prefetch auto_wrap_policy transformer_layer_cls_to_wrap state_dict_type "+
			"min_num_params"),
	ignoredIn("accelerate_launch_args.", ownSharding, Anything,
		"fsdp_auto_wrap_policy fsdp_backward_prefetch fsdp_backward_prefetch_policy fsdp_forward_prefetch "+
			"fsdp_state_dict_type fsdp_cpu_ram_efficient_loading fsdp_sync_module_states fsdp_use_orig_params "+
			"fsdp_version"),
	ignoredIn("accelerate_launch_args.", ownLaunch, Word,
		"main_process_ip main_process_port machine_rank rdzv_backend same_network multi_gpu"),
	ignored("DDP always allows for unused parameters", Flag, "ddp_find_unused_parameters"),
	ignored(ownLaunch, Anything, "local_rank"),
	ignored("tutti sets DDP up itself", Anything,
		"ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ignore_bias_buffers"),
	ignored(noCompiling, Flag, "torch_compile"),
	ignored(noCompiling, Anything, "torch_compile_backend torch_compile_mode"),
	ignored("tutti chooses its kernels and manages its memory", Anything,
		"liger_kernel_config use_cache torch_empty_cache_steps"),
	ignored("evaluation runs in the precision of training, and keeps only sums", Anything,
		"bf16_full_eval fp16_full_eval prediction_loss_only eval_do_concat_batches eval_use_gather_object "+
			"eval_accumulation_steps include_for_metrics batch_eval_metrics"),
	ignored("tutti has its own logs", Anything,
		"log_on_each_node log_level_replica logging_nan_inf_filter debug skip_memory_metrics"),
	ignored("Trackio is not among the trackers", Anything,
		"trackio_space_id trackio_bucket_id trackio_static_space_id"),
	ignored("only the finished model is pushed", Anything, "hub_always_push"),
	ignored("tutti saves one checkpoint for all nodes, also when it is stopped, and resumes all of it", Anything,
		"save_on_each_node enable_jit_checkpoint restore_callback_states_from_checkpoint"),
	ignored("the trainer never resizes embeddings", atLeast(0), "embedding_size_multiple_of"),
	ignored("a 4-bit base is sharded as the bytes that it is", Word, "bnb_4bit_quant_storage"),
	ignored("checkpoints always hold what resuming needs", Flag, "save_only_model"),
	ignored("a resumed run always goes on with the next rows, at no cost", Flag, "ignore_data_skip"),
	ignored("evaluations begin with the run", notNegative, "eval_delay"),
	ignored("`tutti predict` writes predictions", Flag, "do_predict"),
	ignored("tutti makes the labels itself", Words, "label_names"),
	ignored("tutti draws its own progress bar", Flag, "disable_tqdm"),
	[]Key{
		{Names: "include_tokens_per_second", Type: Flag, Default: "true", Meaning: alwaysDone},
		{Names: "include_num_input_tokens_seen", Type: Word, Default: "true", Meaning: alwaysDone},
		{Names: "do_train", Type: Flag, Meaning: "A recipe trains with `false` too, as in TRL's scripts."},
		{Names: "save_safetensors", Type: OneOf("true", "yes=true"), Default: "true", Meaning: alwaysDone},
		{Names: "average_tokens_across_devices", Type: OneOf("true", "yes=true"), Default: "true", Meaning: alwaysDone},
	},
)

// IgnoredKeys have no effect, whatever their values.
func IgnoredKeys(reason, names string) []Key { return ignored(reason, Anything, names) }

// RefusedKeys are accepted only while they ask for nothing, or for one of the defaults.
func RefusedKeys(remedy, names string, defaults ...string) []Key {
	return refused(names, remedy, defaults...)
}

// refused makes keys that are accepted only while they ask for nothing, or for one of the defaults.
func refused(names, remedy string, defaults ...string) (keys []Key) {
	off := Check(func(node *yaml.Node) error {
		if IsOff(node, defaults...) {
			return nil
		}
		return errors.New("not supported; " + remedy)
	})
	for name := range strings.FieldsSeq(names) {
		keys = append(keys, Key{Names: name, Type: off, Refused: remedy})
	}
	return keys
}

var refusedKeys = slices.Concat(
	refused("hub_token token model_init_kwargs.token", "export HF_TOKEN instead, so that no file holds it"),
	[]Key{{Names: "hub_revision hub_model_revision", Type: Word, Refused: "a push goes to the branch main"}},
	refused("accelerate_launch_args.use_deepspeed", "name the config with deepspeed, or use `fsdp: full_shard`"),
	refused("label_smoothing_factor optim_args optim_target_modules dataset_kwargs.skip_prepare_dataset",
		"remove the key"),
	refused("parallelism_config", "use context_parallel_size, dp_shard_size and dp_replicate_size"),
	refused("full_determinism", "seed fixes the rows, dropout and samples, but a GPU's kernels may add in any order"),
	refused("truncation_mode", "rows are cut at their end; see tutti.long_rows", "keep_start"),
	[]Key{{Names: "accelerator_config", Type: Check(acceleratorConfig), Refused: "see accelerate_config"}},
)

// acceleratorConfig accepts transformers' own defaults. Others, such as split_batches, change a step's rows.
func acceleratorConfig(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode && !IsOff(node) {
		return errors.New("not supported; remove the key, and see accelerate_config")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0].Value, document.Resolve(pair[1])
		isIgnored := slices.Contains([]string{"even_batches", "use_seedable_sampler", "non_blocking"}, name)
		if _, steps := document.Find(value, "num_steps"); name == "gradient_accumulation_kwargs" && steps == nil {
			// Its other settings say when ranks reduce their gradients.
			continue
		}
		if !isIgnored && !IsOff(value) && !document.IsNull(value) {
			return errors.New(name + " is not supported; remove it")
		}
	}
	return nil
}
