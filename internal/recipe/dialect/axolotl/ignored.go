package axolotl

import (
	"slices"

	"tutti.dev/tutti/internal/recipe/keys"
)

// ignoredKeys do not change what is learned.
var ignoredKeys = slices.Concat(
	keys.IgnoredKeys("tutti chooses its kernels",
		"flash_attention xformers_attention sdp_attention flex_attention flex_attn_compile_kwargs "+
			"flash_attn_cross_entropy flash_attn_fuse_mlp flash_attn_fuse_qkv flash_attn_rms_norm flash_optimum "+
			"flash_attn_d512 gemma4_hybrid_attn_impl large_head_attention sdpa_varlen fused_attn_kernel "+
			"experts_implementation lora_mlp_kernel lora_qkv_kernel lora_o_kernel lora_embedding_kernel "+
			"chunked_cross_entropy chunked_cross_entropy_num_chunks cut_cross_entropy tiled_mlp_use_original_mlp "+
			"liger_rope liger_rms_norm liger_rms_norm_gated liger_layer_norm liger_swiglu liger_glu_activation "+
			"liger_cross_entropy liger_fused_linear_cross_entropy liger_kernel_impl dpo_use_liger_kernel "+
			"trl.use_liger_loss use_kernels use_scattermoe use_sonicmoe use_dsv4_kernels use_glm_dsa_kernels "+
			"expert_backend moe_grouped_backend moe_dequant_chunk_size moe_bnb_fast dsv4_shared_mlp_lora_kernel "+
			"torch_compile_options deepcompile fp8_enable_fsdp_float8_all_gather"),
	keys.IgnoredKeys(keys.NoPadding,
		"pad_to_sequence_len eval_sample_packing batch_flattening dpo_padding_free multipack_real_batches"),
	keys.IgnoredKeys("tutti packs all rows at once",
		"sample_packing_group_size sample_packing_bin_size sample_packing_mp_start_method sample_packing_eff_est "+
			"total_num_tokens total_supervised_tokens"),
	keys.IgnoredKeys(keys.OwnLoader,
		"dataset_prepared_path dataset_processes dataset_keep_in_memory num_dataset_shards_to_save "+
			"push_dataset_to_hub is_preprocess preprocess_iterable shuffle_before_merging_datasets "+
			"streaming_multipack_buffer_size pretrain_multipack_buffer_size"),
	keys.IgnoredKeys("the model's own fast tokenizer is used",
		"tokenizer_type tokenizer_use_fast tokenizer_legacy tokenizer_save_jinja_files"),
	keys.IgnoredKeys("tutti finds the token that ends a turn in the chat template, and trains it", "eot_tokens"),
	keys.IgnoredKeys("the vocabulary grows only by the tokens that are added",
		"resize_token_embeddings_to_32x mean_resizing_embeddings"),
	keys.IgnoredKeys("a checkpoint in MXFP4 or FP8 is always expanded as it loads",
		"model_quantization_config model_quantization_config_kwargs"),
	keys.IgnoredKeys("tutti places the weights and manages its memory",
		"device device_map max_memory gpu_memory_limit low_cpu_mem_usage experimental_skip_move_to_device "+
			"lora_on_cpu qlora_sharded_model_loading ple_cpu_offload layer_offloading selective_checkpointing "+
			"gc_steps gc_collect_steps embeddings_skip_upcast fp32_norms fp32_norm_classes torchdistx_path "+
			"peft_autocast_adapter_dtype bnb_config_kwargs.bnb_4bit_quant_storage "+
			"bnb_config_kwargs.bnb_4bit_compute_dtype"),
	keys.IgnoredKeys("tutti goes by the model's config",
		"is_falcon_derived_model is_llama_derived_model is_mistral_derived_model is_qwen_derived_model "+
			"cls_model_config lora_fan_in_fan_out"),
	keys.IgnoredKeys("tutti has its own ways of dividing a step among ranks",
		"fsdp_version fsdp_final_state_dict_type fsdp_config.final_state_dict_type "+
			"fsdp_config.cpu_offload_pin_memory heads_k_stride ring_attn_func expert_parallel_backend "+
			"expert_parallel_num_nvl_bytes expert_parallel_num_rdma_bytes expert_parallel_token_capacity "+
			"expert_parallel_fallback_on_unsupported"),
	keys.IgnoredKeys("tutti starts the ranks; see --on, --nodes and --gpus",
		"ddp world_size use_ray ray_run_name resources_per_worker"),
	keys.IgnoredKeys("completions are sampled from the weights that train, and not by vLLM",
		"vllm trl.vllm_lora_sync trl.vllm_sync_interval trl.reward_num_workers"),
	keys.IgnoredKeys("HF_TOKEN is used whenever it is exported", "hf_use_auth_token"),
	keys.IgnoredKeys("tutti reports to tensorboard, aim, mlflow and wandb, and only metrics",
		"wandb_run_id wandb_watch wandb_log_model hf_mlflow_log_artifacts use_comet comet_workspace "+
			"comet_project_name comet_experiment_key comet_mode comet_online comet_experiment_config use_trackio "+
			"trackio_project_name trackio_run_name use_otel_metrics otel_metrics_host otel_metrics_port use_swanlab "+
			"swanlab_project swanlab_experiment_name swanlab_description swanlab_mode swanlab_workspace "+
			"swanlab_log_model swanlab_log_completions swanlab_completion_log_interval "+
			"swanlab_completion_max_buffer include_tkps profiler_steps profiler_steps_start"),
	keys.IgnoredKeys("tutti has its own evaluations; see tutti.metrics, tutti.sample_prompt and `tutti eval`",
		"do_causal_lm_eval eval_causal_lm_metrics eval_table_size eval_max_new_tokens do_bench_eval bench_dataset "+
			"bench_split generate_samples num_generation_samples generation_max_new_tokens generation_temperature "+
			"generation_top_p generation_top_k generation_prompt_ratio generation_do_sample eval_sequence_len"),
	keys.IgnoredKeys("tutti saves by time too, and when it is stopped; see tutti.save_every",
		"save_first_step dynamic_checkpoint"),
	keys.IgnoredKeys("it is for another of Axolotl's commands than train",
		"merge_lora merge_method quantization gradio_title gradio_share gradio_server_name gradio_server_port "+
			"gradio_max_new_tokens gradio_temperature"),
	keys.IgnoredKeys("Axolotl does not read it either",
		"strict max_prompt_len adam_eps eta_min test_value context_parapllel_size gptq_disable_exllama full_finetune"),
)
