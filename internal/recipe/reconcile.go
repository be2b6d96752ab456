package recipe

import (
	"cmp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// The sharding strategies, in transformers' words.
const (
	fullShard   = "full_shard"
	shardGradOp = "shard_grad_op"
	noShard     = "no_shard"
	hybridShard = "hybrid_shard"
	hybridZero2 = "hybrid_shard_zero2"
)

// reconcile settles the keys that depend on each other.
func (d *draft) reconcile() {
	d.settleAccelerate()
	d.settleEarlierAdapter()
	d.settleAdapter()
	d.settleKernels()
	d.settlePrecision()
	d.settleSharding()
	d.settleLabels()
	d.settleLengths()
	d.settleObjective()
	d.settleSchedule()
	d.settleReports()
	d.settlePlacement()
}

func (d *draft) contradict(key, other, remedy string) {
	d.fail(key, "contradicts %s; %s", d.given[other].place(), remedy)
}

func (d *draft) settleAdapter() {
	if d.has("use_peft") && d.has("peft_method") && d.Model.Adapter == "" {
		// An override may switch the adapter with the other dialect's key.
		switch use, method := d.given["use_peft"], d.given["peft_method"]; {
		case use.overridden() && !method.overridden():
			d.peftMethod = ""
		case method.overridden() && !use.overridden():
			d.usePeft = false
		case d.usePeft != (d.peftMethod == "lora"):
			d.contradict("peft_method", "use_peft", "keep one")
		}
	}
	settings := append([]string{"lora_dropout", "lora_post_process_for_vllm"}, loraSettings...)
	if d.usePeft || d.peftMethod == "lora" {
		d.Lora = &d.lora
	} else {
		d.ignore("all weights train; set use_peft: true for LoRA", settings...)
	}
	if slices.Contains(d.lora.Targets, "all-linear") && len(d.lora.Targets) > 1 {
		d.fail("lora_target_modules", "all-linear cannot be combined with other names")
	}
	if d.forVLLM && d.Lora != nil && (d.lora.Dora || d.lora.Bias != "none" || len(d.lora.ModulesToSave) > 0) {
		d.notice("lora_post_process_for_vllm: vLLM loads no DoRA, biases or saved modules; use `tutti export --merge`")
	}

	for key, bits := range map[string]int{"load_in_4bit": 4, "load_in_8bit": 8} {
		if on := bits == 4 && d.load4 || bits == 8 && d.load8; on {
			d.Model.Bits = bits
			if d.Lora == nil {
				d.fail(key, "a quantised base cannot be trained itself; set use_peft: true")
			}
		}
	}
	if d.load4 && d.load8 {
		d.contradict("load_in_8bit", "load_in_4bit", "choose one")
	}
}

func (d *draft) settlePrecision() {
	const mixed = "accelerate_launch_args.mixed_precision"
	if d.fp16 && d.Train.BF16 != nil && *d.Train.BF16 {
		d.contradict("fp16", "bf16", "choose one")
	}
	if d.fp16 || d.mixedPrecision == "fp16" {
		d.notice("fp16: bf16 is used where the device has it, and float32 elsewhere; neither needs loss scaling")
		d.Train.BF16 = new(true)
	} else if d.has(mixed) && !d.has("bf16") {
		d.Train.BF16 = new(d.mixedPrecision == "bf16")
	}
}

func (d *draft) settleSharding() {
	const launchStrategy = "accelerate_launch_args.fsdp_sharding_strategy"
	strategies := []string{fullShard, shardGradOp, noShard, hybridShard, hybridZero2}
	on, strategy := d.useFSDP, ""
	for _, w := range d.fsdpWords {
		switch w = strings.ToLower(w); {
		case w == "false" || w == "no" || w == "none":
			on = false
		case w == "true" || w == "auto_wrap" || w == "offload":
			on, d.offload = true, d.offload || w == "offload"
		case !slices.Contains(strategies, w):
			options := append(slices.Clone(strategies), "auto_wrap", "offload")
			d.fail("fsdp", "%q is not one of %s%s", w, strings.Join(options, ", "), document.SuggestKey(w, options))
		case strategy != "" && strategy != w:
			d.fail("fsdp", "%s contradicts %s; choose one", w, strategy)
		default:
			on, strategy = true, w
		}
	}
	if d.shardRecompute != nil && *d.shardRecompute {
		d.Train.Recompute = d.shardRecompute
	}
	strategy = cmp.Or(strategy, d.sharding, fullShard)
	switch {
	case !on:
		d.ignore("FSDP is off", launchStrategy, "fsdp_config.cpu_offload", "fsdp_config.reshard_after_forward")
	case d.Model.Bits == 8:
		d.notice("fsdp: an 8-bit base is not sharded, as a 4-bit one would be; each rank holds a copy, as in DDP")
	case strategy != noShard:
		d.FSDP = &FSDP{
			Hybrid:  strategy == hybridShard || strategy == hybridZero2,
			Reshard: (strategy == fullShard || strategy == hybridShard) && (d.reshard == nil || *d.reshard),
			Offload: d.offload,
		}
	}
}

func (d *draft) settleLabels() {
	data := &d.Data
	if data.Template != "" && data.TextField != "" && data.TextField != "text" {
		d.contradict("dataset_text_field", "data_formatter_template", "the template makes the text, so keep one")
	}
	if data.InstructionMarker != "" && data.ResponseMarker == "" {
		d.fail("instruction_template", "needs response_template as well")
	}
	if data.ResponseMarker != "" && data.CompletionOnly != nil && !*data.CompletionOnly {
		d.contradict("completion_only_loss", "response_template", "one trains on the prompt and the other does not")
	}
	for _, key := range []string{"response_template", "data_formatter_template"} {
		if e, ok := d.given[key]; ok && strings.Contains(e.value.Value, `\n`) && !strings.Contains(e.value.Value, "\n") {
			d.notice(`%s has a backslash and an n, not a newline; for a newline, put the value in double quotes`, key)
		}
	}
	if data.Packing && data.ResponseMarker != "" {
		d.notice("response_template also holds under packing, so only answers train; fms-hf-tuning would train on every token")
	}
	if !d.has("data_seed") {
		data.Seed = d.Train.Seed
	}
	data.Shuffle = d.sampling != "sequential"
	if d.sampling == "group_by_length" {
		d.ignore(noPadding, "train_sampling_strategy")
	}
}

func (d *draft) settleLengths() {
	data := &d.Data
	if d.has("max_length") {
		data.DefaultLength = 0
	}
	if data.Packing && data.PackLength() == 0 {
		d.fail("packing", "needs max_length, which is the size of a pack")
	}
	switch {
	case d.packingStrategy != "bfd_split":
	case !data.Packing:
		d.ignore("packing is off", "packing_strategy")
	case d.has("tutti.long_rows") && data.LongRows != "truncate":
		d.ignore("tutti.long_rows is "+data.LongRows, "packing_strategy")
	case d.has("tutti.long_rows"):
		d.contradict("packing_strategy", "tutti.long_rows", "one splits long rows and the other cuts them")
	default:
		data.LongRows = "split"
	}
}

func (d *draft) settleSchedule() {
	o := &d.Optimizer
	if o.Warmup > 0 && d.warmupRatio > 0 {
		d.ignore("warmup_steps is set", "warmup_ratio")
	}
	o.Warmup = cmp.Or(o.Warmup, d.warmupRatio)
	if o.Schedule == "constant" && o.Warmup > 0 {
		d.ignore("the constant schedule has no warm-up; constant_with_warmup has", "warmup_steps", "warmup_ratio")
	}
	if !d.has("eval_strategy") && (d.doEval || d.has("eval_steps")) {
		d.Eval.Strategy = "steps"
	}
	d.Eval.Steps = cmp.Or(d.Eval.Steps, d.Log.Steps)
	if (o.Schedule == "reduce_lr_on_plateau" || o.Schedule == "greedy") && d.Eval.Strategy == "no" {
		d.fail("lr_scheduler_type", "%s follows the held-out loss; set eval_strategy", o.Schedule)
	}
	// fms-hf-tuning's default strategy would leave a lone interval unused.
	for key, cadence := range map[string]*Cadence{"logging": &d.Log, "save": &d.Save} {
		if d.has(key+"_steps") && !d.has(key+"_strategy") {
			cadence.Strategy = "steps"
		}
	}
	if d.Save.Strategy == "no" && !d.has("tutti.save_every") {
		d.Output.SaveEvery = 0
	}
	for _, c := range []struct {
		key string
		Cadence
	}{{"logging", d.Log}, {"save", d.Save}, {"eval", d.Eval}} {
		if c.Strategy != "steps" {
			d.ignore(c.key+"_strategy is "+c.Strategy, c.key+"_steps")
		}
	}
}

func (d *draft) settleReports() {
	d.settleTrackers()
	d.settleHub()
	if d.Output.SamplePrompt != "" && d.FSDP != nil {
		d.ignore("a sharded model does not generate; use `tutti chat`", "tutti.sample_prompt")
		d.Output.SamplePrompt = ""
	}
}
