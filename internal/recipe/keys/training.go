package keys

var training = []Key{
	{Names: "num_train_epochs", Type: Positive, Field: "train.epochs", Default: "3", Harmless: runLength,
		Meaning: "May be fractional."},
	{Names: "max_steps", Type: limit(1), Field: "train.max_steps", Harmless: runLength,
		Meaning: "Wins over `num_train_epochs`."},
	{
		Names:    "per_device_train_batch_size",
		Type:     atLeast(1),
		Field:    "train.batch_size",
		Default:  "8",
		Harmless: asApplied,
		Meaning:  "On a CPU, also the most rows in a micro-batch. A GPU [goes by tokens](gpu.md#micro-batches).",
	},
	{Names: "per_device_eval_batch_size", Type: atLeast(1), Field: "train.eval_batch_size", Default: "8",
		Harmless: howComputed, Meaning: "The batch size for held-out rows."},
	{Names: "gradient_accumulation_steps", Type: atLeast(1), Field: "train.accumulation", Default: "1",
		Harmless: asApplied, Meaning: "A step takes this × the batch size × ranks rows."},
	{Names: "auto_find_batch_size", Type: Flag, Field: "train.shrink_on_oom", Default: "true", Harmless: howComputed,
		Meaning: "[Halves the micro-batch](faults.md#out-of-memory) when memory runs out."},
	{Names: "bf16", Type: choice, Field: "train.bf16", Unset: "on for a GPU", Meaning: "Autocast."},
	{Names: "fp16", Type: Flag, Meaning: "Becomes `bf16`."},
	{Names: "accelerate_launch_args.mixed_precision mixed_precision", Type: OneOf("no", "bf16", "fp16", "false=no"),
		Meaning: "Stands in for `bf16`."},
	{Names: "fp8", Type: Flag, Field: "train.fp8",
		Meaning: "Runs the layers' large products [in FP8](gpu.md#fp8). Needs a card from Ada or Hopper on."},
	{Names: "tf32", Type: choice, Field: "train.tf32", Unset: "PyTorch's", Meaning: "Allows TensorFloat-32 products."},
	{Names: "gradient_checkpointing activation_checkpointing", Type: choice, Field: "train.recompute",
		Unset: "as needed", Defaults: fms("false"), Harmless: howComputed,
		Meaning: "On a GPU, `true` is the same as unset: [the run must fit](gpu.md#micro-batches). " +
			"`false` recomputes only a row that would not fit."},
	{Names: "neftune_noise_alpha", Type: notNegative, Field: "train.neftune_alpha", Default: "0", Objectives: SFT,
		Meaning: "Noise on the embeddings, scaled by each example's own length."},
	{Names: "router_aux_loss_coef", Type: optional[float64](notNegative), Field: "train.router_loss",
		Unset: "the model's; fms: off", Meaning: "Weighs the [routers' auxiliary loss](models.md#experts)."},
	{Names: "unfrozen_parameters", Type: weightPatterns, Field: "train.unfrozen", Unset: "all",
		Meaning: "Without an adapter, only the weights whose names begin with one of these regular expressions " +
			"train. As in Axolotl, a dot is a dot unless `+` follows."},
	{Names: "loss_watchdog_threshold", Type: notNegative, Field: "train.loss_limit", Harmless: runLength,
		Meaning: "Ends the run early once its logged loss stays above this."},
	{Names: "loss_watchdog_patience", Type: atLeast(1), Field: "train.loss_patience", Unset: "3", Harmless: runLength,
		Meaning: "For so many logged steps in a row."},
	{Names: "seed", Type: seed, Field: "train.seed", Default: "42", Meaning: "Fixes the rows, dropout and samples."},
	{Names: "use_cpu no_cuda", Type: Flag, Field: "train.use_cpu", Harmless: howComputed, Meaning: "Uses no GPU."},
	{Names: "optim", Type: OneOf("adamw_torch", "adamw_torch_fused", "sgd", "rmsprop", "adamw_hf=adamw_torch",
		"adamw_8bit", "adamw_bnb_8bit=adamw_8bit", "adamw_torch_8bit=adamw_8bit", "adamw_torch_4bit",
		"paged_adamw_8bit", "paged_adamw_32bit"),
		Feeds: "optimizer.name", Default: "adamw_torch",
		Meaning: "Fused AdamW, `sgd`, `rmsprop`, or `adamw_8bit`, which keeps " +
			"[the moments in 8 bits](gpu.md#8-bit-adamw). " +
			"Other tools' 8-bit, 4-bit and paged names work too; nothing is paged."},
	{
		Names:    "learning_rate",
		Type:     notNegative,
		Field:    "optimizer.learning_rate",
		Default:  "2e-5",
		Defaults: fms("5e-5"),
		Meaning:  "The default is 1e-4 with a head, and 1e-6 for all else but SFT and GKD. LoRA needs far more.",
	},
	{Names: "weight_decay", Type: notNegative, Field: "optimizer.weight_decay", Default: "0",
		Meaning: "Not on biases and norms."},
	{Names: "adam_beta1", Type: share, Field: "optimizer.beta1", Default: "0.9", Meaning: "AdamW's β₁."},
	{Names: "adam_beta2", Type: share, Field: "optimizer.beta2", Default: "0.999", Meaning: "AdamW's β₂."},
	{Names: "adam_epsilon", Type: Positive, Field: "optimizer.epsilon", Default: "1e-8", Meaning: "AdamW's ε."},
	{Names: "max_grad_norm", Type: notNegative, Field: "optimizer.max_grad_norm", Default: "1",
		Meaning: "0 turns clipping off."},
	{Names: "lr_scheduler_type", Type: OneOf("linear", "cosine", "cosine_with_restarts", "polynomial", "constant",
		"constant_with_warmup", "inverse_sqrt", "cosine_with_min_lr", "cosine_warmup_with_min_lr",
		"warmup_stable_decay", "reduce_lr_on_plateau", "greedy"),
		Field: "optimizer.schedule", Default: "linear", Meaning: "Any of transformers' schedules."},
	{Names: "lr_scheduler_kwargs", Type: Keywords, Field: "optimizer.schedule_kwargs",
		Meaning: "The schedule's own arguments."},
	{
		Names:   "warmup_steps",
		Type:    amount,
		Field:   "optimizer.warmup",
		Default: "0",
		Meaning: "Below 1, a share of the run.",
	},
	{Names: "warmup_ratio", Type: share, Default: "0",
		Feeds:   "optimizer.warmup optimizer.warmup_rounds_down optimizer.max_warmup",
		Meaning: "A share of the run. `warmup_steps` wins."},
}

var kernels = []Key{
	{Names: "tutti.fused_kernels", Type: Flag, Field: "kernels.fused", Default: "true",
		Meaning: "Off runs plain PyTorch in place of every [GPU kernel](gpu.md)."},
	{Names: "tutti.shared_prefixes", Type: Flag, Field: "kernels.shared_prefixes", Default: "true",
		Meaning: "Computes once the tokens that a micro-batch's rows begin with in common."},
	{Names: "tutti.cuda_graphs", Type: Flag, Field: "kernels.cuda_graphs", Default: "true",
		Meaning: "Replays the layers as [CUDA graphs](gpu.md#cuda-graphs) where that is faster."},
	{Names: "tutti.micro_batch_tokens", Type: limit(1), Field: "kernels.micro_batch_tokens",
		Unset: "by free memory; 1,280 on a CPU", Meaning: "The most tokens in a micro-batch. A row is never split."},
	{Names: "tutti.max_gpu_memory", Type: gpuMemory, Field: "kernels.max_gpu_memory", Unset: "the whole card",
		Meaning: "The most that a rank takes of a shared card, such as `20Gi`."},
}

// MaxNodes and MaxProcs bound a run's width, so that a typo is refused and not started.
const (
	MaxNodes = 4096
	MaxProcs = 256
)

// The sharding strategies, in transformers' words.
const (
	FullShard   = "full_shard"
	ShardGradOp = "shard_grad_op"
	NoShard     = "no_shard"
	HybridShard = "hybrid_shard"
	HybridZero2 = "hybrid_shard_zero2"
)

var parallel = []Key{
	{Names: "fsdp", Type: Words, Unset: "off",
		Meaning: "`true`, `full_shard`, `shard_grad_op`, `hybrid_shard`, `hybrid_shard_zero2` or `no_shard`; " +
			"also `offload` and `auto_wrap`. Hybrid shards within a node."},
	{Names: "accelerate_launch_args.use_fsdp", Type: Flag, Meaning: "The same as `fsdp: true`."},
	{Names: "accelerate_launch_args.fsdp_sharding_strategy",
		Type: OneOf(FullShard, ShardGradOp, NoShard, HybridShard, HybridZero2,
			"1="+FullShard, "2="+ShardGradOp, "3="+NoShard, "4="+HybridShard, "5="+HybridZero2),
		Default: FullShard, Meaning: "Strategies 1 to 5, or their names."},
	{Names: "fsdp_config.cpu_offload accelerate_launch_args.fsdp_offload_params", Type: Flag,
		Meaning: "Keeps the shards in host memory."},
	{Names: "fsdp_config.reshard_after_forward", Type: Flag, Default: "true",
		Meaning: "Off keeps weights gathered from the forward to the backward pass."},
	{Names: "fsdp_config.activation_checkpointing accelerate_launch_args.fsdp_activation_checkpointing", Type: Flag,
		Meaning: "On is the same as `gradient_checkpointing: true`."},
	{Names: "accelerate_launch_args.num_processes num_processes", Type: Whole(1, MaxNodes*MaxProcs),
		Unset: "by `tutti.procs`", Meaning: "Ranks in all."},
	{
		Names:   "accelerate_launch_args.num_machines num_machines",
		Type:    Whole(1, MaxNodes),
		Default: "1",
		Meaning: "Nodes.",
	},
	{Names: "accelerate_config", Type: Word,
		Meaning: "One of TRL's names, or [an accelerate config file](recipes.md#several-ranks)."},
	{Names: "deepspeed", Type: nested(kinds("string", "object", "boolean")),
		Meaning: "A DeepSpeed config, whose ZeRO stage [becomes FSDP](recipes.md#deepspeed)."},
	{Names: "ddp_backend", Type: OneOf("nccl", "gloo"), Field: "train.backend", Unset: "NCCL on GPUs, else gloo",
		Harmless: howComputed, Meaning: "`nccl` or `gloo`."},
	{Names: "ddp_timeout", Type: atLeast(1), Field: "train.timeout_seconds", Default: "1800", Harmless: howComputed,
		Meaning: "Seconds that ranks wait for each other."},
}
