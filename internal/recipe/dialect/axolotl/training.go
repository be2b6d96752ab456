package axolotl

import (
	"cmp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Without a key, Axolotl warms up for this share of the run, up to so many steps.
const defaultWarmup, longestDefaultWarmup = 0.03, 100

// gpusPerNode is assumed where a file's degrees need a cluster's ranks, and nothing says where those are.
const gpusPerNode = 8

func implyObjective(d *recipe.Draft) {
	imply(d, "reward_model", "tutti.objective", keys.Reward)
	objective := text(d, "tutti.objective")
	switch hasHead := objective == keys.Reward || objective == keys.Classify; {
	case d.Flag("reward_model") && !d.Part("rl").IsOff():
		d.Fail("reward_model", "contradicts rl; keep one")
	case !hasHead && strings.HasSuffix(d.Part("model_type").Node().Value, "SequenceClassification"):
		d.Fail("model_type", "is a reward model's; set reward_model: true, or remove the key")
	}
	switch rl := strings.ToLower(text(d, "rl")); rl {
	case "", "false", "none":
	case "ipo":
		imply(d, "rl", "tutti.objective", keys.DPO)
		imply(d, "rl", "loss_type", rl)
	case keys.DPO, keys.KTO, keys.ORPO, keys.GRPO:
		imply(d, "rl", "tutti.objective", rl)
	default:
		d.Fail("rl", "not supported; tutti lacks %s, and trains dpo, ipo, kto, orpo and grpo", strings.ToUpper(rl))
	}
}

func implyAdapter(d *recipe.Draft) {
	if config := text(d, "base_model_config"); config != "" && config != d.Model.Name {
		d.Fail("base_model_config", "not supported; the config must lie beside the weights")
	}
	if d.Part("adapter").IsOff() {
		return
	}
	imply(d, "adapter", "use_peft", true)
	if loftQ := "peft.loftq_config.loftq_bits"; d.Has(loftQ) {
		// peft rounds the base to NF4 with plain scales, and keeps it in 16 bits. These are the same numbers.
		imply(d, loftQ, "init_lora_weights", keys.LoftQ)
		imply(d, loftQ, "load_in_4bit", true)
		imply(d, loftQ, "use_bnb_nested_quant", false)
	}
	if text(d, "adapter") == "qlora" {
		imply(d, "adapter", "load_in_4bit", true)
		if !d.Flag("load_in_4bit") && !d.Overridden("load_in_4bit") && !d.Overridden("adapter") {
			d.Fail("load_in_4bit", "must be on for qlora; or set the adapter to lora")
		}
	}
	if d.Model.Adapter == "" {
		require(d, "lora_r", " with an adapter, such as 16")
		require(d, "lora_alpha", " with an adapter, such as 32")
	}
}

func implyPrecision(d *recipe.Draft) {
	imply(d, "eager_attention", "attn_implementation", "eager")
	imply(d, "bfloat16", "bf16", true)
	imply(d, "float16", "fp16", true)
	imply(d, "float32", "bf16", false)
	isHalf := d.Flag("fp16") || d.Flag("bfloat16")
	switch {
	case d.Train.BF16 == nil || *d.Train.BF16:
	case isHalf:
		d.Train.BF16 = nil
	default:
		d.Imply(d.Part("bf16"), "dtype", "float32")
	}
}

func implyBatch(d *recipe.Draft) {
	d.Imply(d.Part("per_device_train_batch_size"), "per_device_eval_batch_size", d.Train.BatchSize)
	if rows := recipe.Value[int](d, "batch_size"); rows > 0 && d.Has("gradient_accumulation_steps") {
		d.Ignore("gradient_accumulation_steps is set", "batch_size")
	} else if rows > 0 {
		imply(d, "batch_size", "gradient_accumulation_steps", rows/d.Train.BatchSize)
	}
	if text(d, "tutti.objective") == keys.KTO {
		// Its trainer reads rows in order, but Axolotl has shuffled them by then.
		if d.Flag("shuffle_merged_datasets") && !d.Flag("curriculum_sampling") {
			imply(d, "rl", "train_sampling_strategy", "random")
		}
	} else if !d.Flag("curriculum_sampling") {
		d.Ignore("rows are shuffled in each epoch, unless curriculum_sampling is on", "shuffle_merged_datasets")
	} else if len(d.TrainSources) > 1 && d.Flag("shuffle_merged_datasets") {
		d.Ignore("shuffle_merged_datasets is on", "curriculum_sampling")
	} else {
		imply(d, "curriculum_sampling", "train_sampling_strategy", "sequential")
		// Packs of the rows that fit best would come in the order of their lengths.
		imply(d, "curriculum_sampling", "sample_packing_sequentially", true)
	}
}

func implySchedule(d *recipe.Draft) {
	require(d, "learning_rate", ", such as 2e-4 for an adapter or 2e-5 for all weights")
	if least := recipe.Value[float64](d, "cosine_min_lr_ratio"); least == 0 {
		return
	} else if o := &d.Optimizer; o.Schedule != "cosine" {
		d.Ignore("the schedule is "+o.Schedule, "cosine_min_lr_ratio")
	} else if least < 0 || least > 1 {
		d.Fail("cosine_min_lr_ratio", "expected a number from 0 to 1")
	} else {
		o.Schedule, o.ScheduleKwargs = "cosine_with_min_lr", map[string]any{"min_lr_rate": least}
	}
}

func settleWarmup(d *recipe.Draft) {
	o := &d.Optimizer
	switch {
	case d.Has("warmup_steps"):
		var steps float64
		d.Part("warmup_steps").Read(keys.AnyNumber, &steps)
		if o.Warmup = steps; steps == 1 {
			// The first step's rate is 0, so Axolotl never warms up for just one.
			o.Warmup = 2
		}
	case d.Has("warmup_ratio"):
		o.WarmupRoundsDown = true
	default:
		o.Warmup, o.WarmupRoundsDown, o.MaxWarmup = defaultWarmup, true, longestDefaultWarmup
	}
}

// implyCadence makes a count per epoch a share of the run, as Axolotl does also under max_steps.
func implyCadence(d *recipe.Draft) {
	perEpoch := func(key, what string) {
		count := float64(recipe.Value[int](d, key)) * d.Train.Epochs
		if count > 1 {
			imply(d, key, what+"_steps", 1/count)
		}
	}
	perEpoch("saves_per_epoch", "save")
	if d.Data.Holdout > 0 || len(d.EvalSources) > 0 || d.Has("tutti.eval_data") {
		perEpoch("evals_per_epoch", "eval")
		if !d.Has("eval_steps") {
			imply(d, "evals_per_epoch", "eval_strategy", "epoch")
		}
	} else {
		// Other dialects would hold rows out for these.
		asking := []string{"eval_strategy", "eval_steps"}
		d.Ignore("no rows are held out; set val_set_size", asking...)
		d.Forget(asking...)
		d.Eval = recipe.Cadence{Strategy: "no"}
	}
	imply(d, "early_stopping_patience", "load_best_model_at_end", true)
	if d.Part("save_strategy").Node().Value == "best" {
		d.Imply(d.Part("save_strategy"), "metric_for_best_model", "loss")
		d.Imply(d.Part("save_strategy"), "tutti.save_every", "auto")
	}
	imply(d, "auto_resume_from_checkpoints", "resume_from_checkpoint", recipe.ResumeAuto)
}

func implyLayout(d *recipe.Draft) {
	if strings.HasPrefix(d.Part("gradient_checkpointing").Node().Value, "offload") {
		imply(d, "gradient_checkpointing", "activation_offloading", true)
	}
	degree := func(key string) (size int) {
		if d.Has(key) {
			_ = keys.Whole(1, recipe.MaxNodes*recipe.MaxProcs).Parse(&size, d.Part(key).Node())
		}
		return max(size, 1)
	}
	tensor, context := degree("tensor_parallel_size"), degree("context_parallel_size")
	if tensor > 1 {
		// Both kinds of parallelism give several ranks the same rows, so a step keeps its batch.
		d.Forget("context_parallel_size")
		imply(d, "tensor_parallel_size", "context_parallel_size", tensor*context)
		imply(d, "tensor_parallel_size", "fsdp", true)
		d.Notice("tensor_parallel_size: those ranks share each row's tokens instead, and FSDP shards the weights")
	}
	// Axolotl has no key that turns FSDP on: any of its settings does.
	for _, k := range keys.All {
		if strings.Contains(k.Name(), "fsdp_") && d.Has(k.Name()) {
			d.Imply(d.Part(k.Name()), "fsdp", true)
		}
	}
	ranks := tensor * context * degree("expert_parallel_size") * degree("dp_shard_size") * degree("dp_replicate_size")
	width := []string{"tutti.gpus", "tutti.procs", "tutti.nodes", "accelerate_launch_args.num_processes", "use_cpu"}
	if ranks > 1 && d.Target().Remote && !slices.ContainsFunc(width, d.Has) {
		gpus := gpusPerNode
		for ranks%gpus != 0 {
			gpus--
		}
		nodes := ranks / gpus
		d.Imply(d.Part("tutti.nodes"), "tutti.nodes", nodes)
		d.Imply(d.Part("tutti.gpus"), "tutti.gpus", gpus)
		d.Notice("the parallel sizes need %d GPUs, so the run has --nodes %d --gpus %d", ranks, nodes, gpus)
	}
}

func implyReports(d *recipe.Draft) {
	var trackers []string
	from := ""
	for _, t := range [][2]string{
		{"use_wandb", "wandb"}, {"experiment", "wandb"}, {"use_tensorboard", "tensorboard"}, {"use_mlflow", "mlflow"},
		{"mlflow_tracking_uri", "mlflow"}, {"mlflow_experiment", "mlflow"},
	} {
		if !d.Part(t[0]).IsOff() && !slices.Contains(trackers, t[1]) {
			trackers, from = append(trackers, t[1]), t[0]
		}
	}
	if from != "" {
		imply(d, from, "report_to", strings.Join(trackers, ","))
	}
	imply(d, "mlflow_run_name", "run_name", text(d, "mlflow_run_name"))
	imply(d, "hub_model_id", "push_to_hub", true)
}

func settleWandB(d *recipe.Draft) {
	if d.Tracking == nil || d.Tracking.WandB == nil {
		d.Ignore("wandb_project is not set", "wandb_entity", "wandb_mode")
		return
	}
	w := d.Tracking.WandB
	w.Entity, w.Mode = cmp.Or(text(d, "wandb_entity"), w.Entity), cmp.Or(text(d, "wandb_mode"), w.Mode)
}
