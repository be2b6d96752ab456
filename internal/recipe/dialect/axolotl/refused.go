package axolotl

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/keys"
)

func lacking(feature, names string, defaults ...string) []keys.Key {
	return keys.RefusedKeys("tutti lacks "+feature, names, defaults...)
}

// refusedKeys change what is learned, in a way that tutti does not have.
var refusedKeys = slices.Concat(
	lacking("Axolotl's resizing of images; image_max_pixels limits their size",
		"processor_kwargs image_size image_resize_algorithm"),
	keys.RefusedKeys("tutti finds each turn through the chat template; remove the key", "role_boundaries"),
	lacking("training on NVFP4 weights",
		"dsv4_fp4_grouped_mode nvfp4_merge_aware nvfp4_merge_aware_start_step nonexpert_quantization "+
			"dsv4_fp8_nonexpert_mode dsv4_fp8_lora_kernel dsv4_bf16_all gemma4_fp8_nonexpert gemma4_nf4_nonexpert"),
	lacking("Axolotl's own layout of Llama 4's experts; name the original checkpoint", "llama4_linearized_experts"),
	lacking("ternary (BitNet) training", "use_onebitllms"),
	lacking("training on GPTQ weights; name the original checkpoint, with load_in_4bit", "gptq"),
	lacking("training sparse models", "llmcompressor"),
	lacking("mistral-common's tokenizers; without this key, the model's tokenizer.json and chat template are used",
		"tokenizer_use_mistral_common"),
	lacking("process reward models", "process_reward_model"),
	lacking("Axolotl's classifiers; see tutti.objective: classify", "num_labels", "1"),
	lacking("EBFT", "ebft"),
	lacking("SimPO", "simpo_gamma cpo_alpha"),
	lacking("diffusion training", "diffusion"),
	lacking("token scaling; tutti.loss takes a loss of your own", "liger_use_token_scaling"),
	lacking("streamed pretraining; list the text under datasets, with `type: completion`",
		"pretraining_dataset pretrain_multipack_attn pretraining_sample_concatenation"),
	lacking("training from random weights", "reinit_weights"),
	lacking("ReLoRA", "relora relora_prune_ratio relora_prune_method relora_cpu_offload"),
	lacking("LoRA+", "loraplus_lr_ratio loraplus_lr_embedding"),
	lacking("this setting of peft's; lora_target_modules takes a regular expression",
		"lora_rank_pattern lora_alpha_pattern peft_layers_to_transform peft_layers_pattern peft_layer_replication "+
			"peft_ensure_weight_tying"),
	keys.RefusedKeys("list those tokens in `tokens`, and their rows train",
		"peft_trainable_token_indices fix_untrained_tokens added_tokens_overrides"),
	lacking("learning rates for parts of a model", "embedding_lr embedding_lr_scale lr_groups"),
	lacking("this schedule; see lr_scheduler",
		"lr_quadratic_warmup cosine_constant_lr_ratio lr_div_factor jagged_restart_steps "+
			"jagged_restart_warmup_steps jagged_restart_anneal_steps"),
	lacking("the optimizer that takes it",
		"adam_beta3 adam_epsilon2 dion_lr dion_momentum dion_rank_fraction dion_rank_multiple_of qgalore_rank "+
			"qgalore_update_proj_gap qgalore_scale qgalore_proj_type qgalore_proj_quant qgalore_proj_bits "+
			"qgalore_proj_group_size qgalore_cos_threshold qgalore_gamma_proj qgalore_queue_size"),
	lacking("PoSE", "use_pose pose_split_on_token_ids pose_max_context_len pose_num_chunks"),
	lacking("this kind of attention",
		"sage_attention s2_attention scaling_softmax scaling_softmax_factor scaling_softmax_bias"),
	lacking("asynchronous GRPO, and rollouts of your own",
		"trl.use_data_producer trl.async_prefetch trl.prefetch_depth trl.streaming_partial_batch "+
			"trl.streaming_min_groups trl.replay_buffer_size trl.replay_recompute_logps trl.reroll_start_fraction "+
			"trl.reroll_max_groups trl.skip_zero_advantage_batches trl.rollout_func trl.vllm_guided_decoding_regex"),
	lacking("trainer classes; see tutti.loss and tutti.callbacks", "trainer_cls"),
	lacking("other recipes for FP8", "fp8_config"),
	keys.RefusedKeys("change config.json in a copy of the model",
		"overrides_of_model_config overrides_of_model_kwargs model_kwargs rope_scaling shrink_embeddings"),
	keys.RefusedKeys("set tutti.system_prompt", "default_system_message"),
	keys.RefusedKeys("slice each split, as in train[:20%]", "dataset_shard_num dataset_shard_idx"),
	keys.RefusedKeys("set bf16", "fsdp_config.mixed_precision_policy"),
	keys.RefusedKeys("write `dpo_loss_type: sigmoid_norm`", "dpo_norm_loss"),
	keys.RefusedKeys("Axolotl has removed it too",
		"max_packed_sequence_len noisy_embedding_alpha dpo_use_logits_to_keep dpo_generate_during_eval"),
	keys.RefusedKeys("tutti does not report to Comet, and no file should hold a secret", "comet_api_key"),
)

// causalClass takes the class that loads a model. tutti chooses that itself, and only among causal models
// and their sequence classifiers.
func causalClass(node *yaml.Node) error {
	switch class := node.Value; {
	case strings.HasSuffix(class, "TokenClassification"):
		return errors.New("not supported; tutti lacks process reward models")
	case strings.HasSuffix(class, "MambaLMHeadModel"):
		return errors.New("not supported; tutti lacks mamba_ssm's format. Name the model's copy that ends in -hf")
	case strings.Contains(class, "Seq2Seq"):
		return errors.New("not supported; tutti lacks models with an encoder")
	}
	return nil
}

// harmlessPlugins change only speed, memory or reports. Those of their keys that do more are refused.
var harmlessPlugins = strings.Fields("cut_cross_entropy liger kernels expert_parallel swanlab lm_eval")

func knownPlugins(node *yaml.Node) error {
	var plugins []string
	if err := keys.Words.Parse(&plugins, node); err != nil {
		return err
	}
	for _, plugin := range plugins {
		module, isAxolotls := strings.CutPrefix(plugin, "axolotl.integrations.")
		if module, _, _ = strings.Cut(module, "."); !isAxolotls || !slices.Contains(harmlessPlugins, module) {
			return fmt.Errorf("not supported; tutti lacks the plugin %s. tutti.preprocess, tutti.loss and "+
				"tutti.callbacks run code of your own", strings.TrimPrefix(path.Ext("."+plugin), "."))
		}
	}
	return nil
}
