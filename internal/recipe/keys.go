package recipe

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
)

// MaxNodes and MaxProcs bound a run's width, so that a slip of the finger is refused and not started.
const (
	MaxNodes = 4096
	MaxProcs = 256
)

// key is one setting under all its names, the current one first.
type key struct {
	names []string
	parse parser
	// nullable keys give null a meaning; for the others it is the default.
	nullable bool
}

func named(names string, parse parser) key { return key{names: strings.Fields(names), parse: parse} }

func (d *draft) keys() []key {
	if d.LlamaFactory != nil {
		return d.llamaFactoryKeys()
	}
	return d.trainerKeys()
}

func (d *draft) trainerKeys() []key {
	return slices.Concat(d.modelKeys(), d.loraKeys(), d.dataKeys(), d.chatKeys(), d.trainKeys(), d.objectiveKeys(), d.kernelKeys(),
		d.parallelKeys(), d.outputKeys(), d.scoringKeys(), d.trackerKeys(), d.hubKeys(), d.placementKeys(), d.idleKeys(),
		refusedKeys())
}

func (d *draft) modelKeys() []key {
	m := &d.Model
	return []key{
		named("model_name_or_path", word(&m.Name)),
		named("model_revision model_init_kwargs.revision", word(&m.Revision)),
		named("tokenizer_name_or_path", word(&m.Tokenizer)),
		named("dtype torch_dtype model_init_kwargs.dtype model_init_kwargs.torch_dtype", oneOf(&m.Dtype,
			"float32", "bfloat16", "float16", "auto", "fp32=float32", "bf16=bfloat16", "fp16=float16",
			"torch.float32=float32", "torch.bfloat16=bfloat16", "torch.float16=float16")),
		named("attn_implementation model_init_kwargs.attn_implementation", oneOf(&m.Attention,
			"sdpa", "eager", "flash_attention_2", "flash_attention_3", "flex_attention",
			"kernels-community/flash-attn=flash_attention_2", "kernels-community/flash-attn2=flash_attention_2",
			"kernels-community/vllm-flash-attn3=flash_attention_3")),
		named("use_flash_attn", flag(&d.flash)),
		named("use_liger_kernel use_liger", flag(&d.liger)),
		named("trust_remote_code model_init_kwargs.trust_remote_code", flag(&m.TrustRemoteCode)),
		named("chat_template", text(&m.ChatTemplate)),
		named("chat_template_path", word(&d.chatTemplatePath)),
		named("eos_token", text(&m.EOSToken)),
		named("pad_token", text(&m.PadToken)),
		named("load_in_4bit", flag(&d.load4)),
		named("load_in_8bit", flag(&d.load8)),
		named("bnb_4bit_quant_type", oneOf(&m.QuantType, "nf4", "fp4")),
		named("use_bnb_nested_quant bnb_4bit_use_double_quant", flag(&m.DoubleQuant)),
	}
}

func (d *draft) loraKeys() []key {
	l := &d.lora
	return []key{
		named("use_peft", flag(&d.usePeft)),
		named("peft_method", oneOf(&d.peftMethod, "lora", "none")),
		named("lora_r r", whole(&l.R, 1, 1<<16)),
		named("lora_alpha", number(&l.Alpha, positive)),
		named("lora_dropout", number(&l.Dropout, share)),
		named("lora_target_modules target_modules", words(&l.Targets)),
		named("lora_target_parameters target_parameters", words(&l.Parameters)),
		named("tutti.adapter", word(&d.Model.Adapter)),
		named("lora_modules_to_save modules_to_save", words(&l.ModulesToSave)),
		named("bias", oneOf(&l.Bias, "none", "all", "lora_only")),
		named("init_lora_weights", oneOf(&l.Init, "true", "false", "gaussian", "yes=true", "no=false")),
		named("use_rslora", flag(&l.RSLora)),
		named("use_dora", flag(&l.Dora)),
		named("lora_task_type task_type", taskType),
		named("lora_post_process_for_vllm", flag(&d.forVLLM)),
	}
}

func (d *draft) dataKeys() []key {
	t := &d.Data
	return []key{
		named("dataset_name training_data_path", word(&d.dataset)),
		named(mixtureKey, d.readMixture),
		named("dataset_config", word(&d.subset)),
		named("dataset_train_split", word(&d.trainSplit)),
		named("dataset_test_split", word(&d.evalSplit)),
		named("tutti.eval_data validation_data_path", word(&d.evalData)),
		named("tutti.holdout test_split_size", number(&t.Holdout, amount)),
		named("max_train_samples", limit(&t.MaxTrainRows, 1)),
		named("max_eval_samples", limit(&t.MaxEvalRows, 1)),
		named("dataset_text_field dataset_conversation_field", word(&t.TextField)),
		named("data_formatter_template", text(&t.Template)),
		named("response_template", text(&t.ResponseMarker)),
		named("instruction_template", text(&t.InstructionMarker)),
		named("assistant_only_loss", choice(&t.AssistantOnly)),
		named("completion_only_loss", choice(&t.CompletionOnly)),
		named("dataset_kwargs.add_special_tokens", flag(&t.AddBOS)),
		{names: []string{"max_length", "max_seq_length"}, parse: limit(&t.MaxLength, 2), nullable: true},
		named("tutti.long_rows", oneOf(&t.LongRows, "truncate", "drop", "fail")),
		named("packing", flag(&t.Packing)),
		named("packing_strategy", oneOf(&d.packingStrategy, "bfd", "bfd_split", "ffd=bfd", "bfd-requeue=bfd_split")),
		named("train_sampling_strategy", oneOf(&d.sampling, "random", "sequential", "group_by_length")),
		named("dataloader_drop_last", flag(&t.DropLast)),
		named("data_seed", whole(&t.Seed, 0, math.MaxUint32)),
	}
}

func (d *draft) trainKeys() []key {
	t, o := &d.Train, &d.Optimizer
	return []key{
		named("num_train_epochs", number(&t.Epochs, positive)),
		named("max_steps", limit(&t.MaxSteps, 1)),
		named("per_device_train_batch_size", atLeast(&t.BatchSize, 1)),
		named("per_device_eval_batch_size", atLeast(&t.EvalBatchSize, 1)),
		named("gradient_accumulation_steps", atLeast(&t.Accumulation, 1)),
		named("auto_find_batch_size", flag(&t.ShrinkOnOOM)),
		named("bf16", choice(&t.BF16)),
		named("fp16", flag(&d.fp16)),
		named("accelerate_launch_args.mixed_precision mixed_precision",
			oneOf(&d.mixedPrecision, "no", "bf16", "fp16", "false=no")),
		named("tf32", choice(&t.TF32)),
		named("gradient_checkpointing activation_checkpointing", choice(&t.Recompute)),
		named("neftune_noise_alpha", number(&t.NeftuneAlpha, notNegative)),
		named("router_aux_loss_coef", present(&t.RouterLoss, func(into *float64) parser { return number(into, notNegative) })),
		named("seed", whole(&t.Seed, 0, math.MaxUint32)),
		named("use_cpu no_cuda", flag(&t.UseCPU)),
		named("optim", oneOf(&d.optim, "adamw_torch", "adamw_torch_fused", "sgd", "adamw_hf=adamw_torch",
			"adamw_8bit", "adamw_bnb_8bit", "paged_adamw_8bit", "paged_adamw_32bit")),
		named("learning_rate", number(&o.LearningRate, notNegative)),
		named("weight_decay", number(&o.WeightDecay, notNegative)),
		named("adam_beta1", number(&o.Beta1, share)),
		named("adam_beta2", number(&o.Beta2, share)),
		named("adam_epsilon", number(&o.Epsilon, positive)),
		named("max_grad_norm", number(&o.MaxGradNorm, notNegative)),
		named("lr_scheduler_type", oneOf(&o.Schedule, "linear", "cosine", "cosine_with_restarts", "polynomial",
			"constant", "constant_with_warmup", "inverse_sqrt", "cosine_with_min_lr", "cosine_warmup_with_min_lr",
			"warmup_stable_decay", "reduce_lr_on_plateau", "greedy")),
		named("lr_scheduler_kwargs", keywords(&o.ScheduleKwargs)),
		named("warmup_steps", number(&o.Warmup, amount)),
		named("warmup_ratio", number(&d.warmupRatio, share)),
	}
}

func (d *draft) parallelKeys() []key {
	return []key{
		named("fsdp", words(&d.fsdpWords)),
		named("accelerate_launch_args.use_fsdp", flag(&d.useFSDP)),
		named("accelerate_launch_args.fsdp_sharding_strategy", oneOf(&d.sharding,
			fullShard, shardGradOp, noShard, hybridShard, hybridZero2,
			"1="+fullShard, "2="+shardGradOp, "3="+noShard, "4="+hybridShard, "5="+hybridZero2)),
		named("fsdp_config.cpu_offload accelerate_launch_args.fsdp_offload_params", flag(&d.offload)),
		named("fsdp_config.reshard_after_forward", choice(&d.reshard)),
		named("fsdp_config.activation_checkpointing accelerate_launch_args.fsdp_activation_checkpointing", choice(&d.shardRecompute)),
		named("accelerate_launch_args.num_processes num_processes", whole(&d.processes, 1, MaxNodes*MaxProcs)),
		named("accelerate_launch_args.num_machines num_machines", whole(&d.machines, 1, MaxNodes)),
		named(accelerateKey, word(&d.accelerateConfig)),
		named("ddp_backend", oneOf(&d.Train.Backend, "nccl", "gloo")),
		named("ddp_timeout", atLeast(&d.Train.TimeoutSeconds, 1)),
	}
}

func (d *draft) outputKeys() []key {
	o := &d.Output
	strategy := func(c *Cadence) parser { return oneOf(&c.Strategy, "no", "steps", "epoch", "false=no") }
	return []key{
		named("output_dir", word(&o.Dir)),
		named("save_model_dir", word(&o.ModelDir)),
		named("overwrite_output_dir", flag(&o.Overwrite)),
		named("resume_from_checkpoint", word(&d.resume)),
		named("save_strategy", strategy(&d.Save)),
		named("save_steps", number(&d.Save.Steps, interval)),
		named("save_total_limit", limit(&o.KeepCheckpoints, 0)),
		named("tutti.save_every", func(node *yaml.Node) error {
			var every time.Duration
			err := duration(&every)(node)
			if o.SaveEvery = every.Seconds(); node.Value == "auto" {
				o.SaveEvery, err = SaveWhenCheap, nil
			}
			return err
		}),
		named("eval_strategy evaluation_strategy", strategy(&d.Eval)),
		named("eval_steps", number(&d.Eval.Steps, interval)),
		named("do_eval", flag(&d.doEval)),
		named("eval_on_start", flag(&o.EvalOnStart)),
		named("logging_strategy", strategy(&d.Log)),
		named("logging_steps", number(&d.Log.Steps, interval)),
		named("logging_first_step", flag(&o.LogFirstStep)),
		named("log_level", oneOf(&o.LogLevel, "debug", "info", "warning", "error", "critical", "passive=warning")),
		named("tutti.sample_prompt", text(&o.SamplePrompt)),
	}
}

// refused accepts a key only while it asks for nothing, or for one of the defaults.
func refused(names, remedy string, defaults ...string) []key {
	var keys []key
	for name := range strings.FieldsSeq(names) {
		keys = append(keys, named(name, func(node *yaml.Node) error {
			if isOff(node, defaults...) {
				return nil
			}
			return errors.New("not supported; " + remedy)
		}))
	}
	return keys
}

func refusedKeys() []key {
	return slices.Concat(
		refused("hub_token token model_init_kwargs.token", "export HF_TOKEN instead, so that no file holds it"),
		refused("hub_revision", "a push goes to the branch main", "main"),
		refused("deepspeed accelerate_launch_args.use_deepspeed", "use `fsdp: full_shard` to shard"),
		refused("label_smoothing_factor optim_args optim_target_modules eval_delay "+
			"add_special_tokens ignore_data_skip do_predict dataset_kwargs.skip_prepare_dataset data_config_path", "remove the key"),
		refused("label_names parallelism_config", "remove the key"),
		refused("full_determinism", "seed fixes the rows, dropout and samples, but a GPU's kernels may add in any order"),
		refused("truncation_mode", "rows are cut at their end; see tutti.long_rows", "keep_start"),
		[]key{named("accelerator_config", acceleratorConfig)},
	)
}

// acceleratorConfig accepts transformers' own defaults. Others, such as split_batches, change a step's rows.
func acceleratorConfig(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode && !isOff(node) {
		return errors.New("not supported; remove the key, and see accelerate_config")
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0].Value, document.Resolve(pair[1])
		isIdle := slices.Contains([]string{"even_batches", "use_seedable_sampler", "non_blocking"}, name)
		if !isIdle && !isOff(value) && !document.IsNull(value) {
			return errors.New(name + " is not supported; remove it")
		}
	}
	return nil
}
