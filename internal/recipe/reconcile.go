package recipe

import (
	"cmp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Reconcile settles the keys of tutti's own trainer that depend on each other.
func (d *Draft) Reconcile() {
	if e, given := d.given["do_train"]; given && keys.IsOff(e.value) {
		d.Ignore("a recipe always trains, as in TRL's scripts; `tutti eval` only evaluates", "do_train")
	}
	if !d.dialect.OwnSources {
		listSources(d)
	}
	settleDeepSpeed(d)
	settleAccelerate(d)
	settleEarlierAdapter(d)
	settleAdapter(d)
	settleTokens(d)
	settleKernels(d)
	settleMethods(d)
	settlePrecision(d)
	settleSharding(d)
	settleLayout(d)
	settleLabels(d)
	settleLengths(d)
	settleObjective(d)
	settleSchedule(d)
	settleReports(d)
	d.SettlePlacement()
}

func settleAdapter(d *Draft) {
	usePeft, peftMethod := d.Flag("use_peft") || d.Model.Adapter != "", d.text("peft_method")
	if d.Has("use_peft") && d.Has("peft_method") && d.Model.Adapter == "" {
		// An override may switch the adapter with the other dialect's key.
		switch use, method := d.given["use_peft"], d.given["peft_method"]; {
		case use.overridden() && !method.overridden():
			peftMethod = ""
		case method.overridden() && !use.overridden():
			usePeft = false
		case usePeft != (peftMethod == "lora"):
			d.contradict("peft_method", "use_peft", "keep one")
		}
	}
	settleOSFT(d, peftMethod)
	settings := append([]string{"lora_dropout", "lora_post_process_for_vllm"}, loraSettings...)
	if usePeft || peftMethod == "lora" {
		d.Lora = &d.lora
	} else {
		d.Ignore("all weights train; set use_peft: true for LoRA", settings...)
	}
	if slices.Contains(d.lora.Targets, "all-linear") && len(d.lora.Targets) > 1 {
		d.Fail("lora_target_modules", "all-linear cannot be combined with other names")
	}
	if d.lora.Linear && !slices.Contains(d.lora.Targets, "all-linear") {
		d.lora.Targets = append([]string{"all-linear"}, d.lora.Targets...)
	}
	if len(d.Train.Unfrozen) > 0 && d.Lora != nil {
		d.Fail("unfrozen_parameters", "not supported with an adapter, which it would freeze too; "+
			"remove it, and name layers in lora_target_modules or lora_modules_to_save")
	}
	if d.Flag("lora_post_process_for_vllm") && d.Lora != nil &&
		(d.lora.Dora || d.lora.Bias != "none" || len(d.lora.ModulesToSave) > 0) {
		d.Notice("lora_post_process_for_vllm: vLLM loads no DoRA, biases or saved modules; use `tutti export --merge`")
	}

	for key, bits := range map[string]int{"load_in_4bit": 4, "load_in_8bit": 8} {
		if d.Flag(key) {
			d.Model.Bits = bits
			if d.Lora == nil {
				d.Fail(key, "a quantised base cannot be trained itself; set use_peft: true")
			}
		}
	}
	d.Model.QuantizeExperts = d.Model.QuantizeExperts && d.Model.Bits == 4
	if d.Flag("load_in_4bit") && d.Flag("load_in_8bit") {
		d.contradict("load_in_8bit", "load_in_4bit", "choose one")
	}
}

func settleTokens(d *Draft) {
	m := &d.Model
	m.LearnMarkers, d.Data.PromptsAsServed = true, true
	for key, token := range map[string]string{"eos_token": m.EOSToken, "pad_token": m.PadToken} {
		if other, given := m.SpecialTokens[key]; given && token != "" && other != token {
			d.contradict(key, "special_tokens", "keep one")
		}
	}
}

func settlePrecision(d *Draft) {
	const mixed = "accelerate_launch_args.mixed_precision"
	fp16, precision := d.Flag("fp16"), d.text(mixed)
	if fp16 && d.Train.BF16 != nil && *d.Train.BF16 {
		d.contradict("fp16", "bf16", "choose one")
	}
	if fp16 || precision == "fp16" {
		d.Notice("fp16: bf16 is used where the device has it, and float32 elsewhere; neither needs loss scaling")
		d.Train.BF16 = new(true)
	} else if d.Has(mixed) && !d.Has("bf16") {
		d.Train.BF16 = new(precision == "bf16")
	}
}

func settleSharding(d *Draft) {
	const launchStrategy = "accelerate_launch_args.fsdp_sharding_strategy"
	strategies := []string{keys.FullShard, keys.ShardGradOp, keys.NoShard, keys.HybridShard, keys.HybridZero2}
	on, offload, strategy := d.Flag("accelerate_launch_args.use_fsdp"), d.Flag("fsdp_config.cpu_offload"), ""
	for _, w := range Value[[]string](d, "fsdp") {
		switch w = strings.ToLower(w); {
		case w == "false" || w == "no" || w == "none":
			on = false
		case w == "true" || w == "auto_wrap" || w == "offload":
			on, offload = true, offload || w == "offload"
		case !slices.Contains(strategies, w):
			options := append(slices.Clone(strategies), "auto_wrap", "offload")
			d.Fail("fsdp", "%q is not one of %s%s", w, strings.Join(options, ", "), document.SuggestKey(w, options))
		case strategy != "" && strategy != w:
			d.Fail("fsdp", "%s contradicts %s; choose one", w, strategy)
		default:
			on, strategy = true, w
		}
	}
	if d.Flag("fsdp_config.activation_checkpointing") {
		d.Train.Recompute = new(true)
	}
	strategy = cmp.Or(strategy, d.text(launchStrategy))
	switch {
	case !on:
		d.Ignore("FSDP is off", launchStrategy, "fsdp_config.cpu_offload", "fsdp_config.reshard_after_forward")
	case d.Model.Bits == 8:
		d.Notice("fsdp: an 8-bit base is not sharded, as a 4-bit one would be; each rank holds a copy, as in DDP")
	case strategy != keys.NoShard:
		d.FSDP = &FSDP{
			Hybrid: strategy == keys.HybridShard || strategy == keys.HybridZero2,
			Reshard: (strategy == keys.FullShard || strategy == keys.HybridShard) &&
				d.Flag("fsdp_config.reshard_after_forward"),
			Offload: offload,
		}
	}
}

func settleLabels(d *Draft) {
	data := &d.Data
	if data.Template != "" && data.TextField != "" && data.TextField != "text" {
		d.contradict("dataset_text_field", "data_formatter_template", "the template makes the text, so keep one")
	}
	if data.InstructionMarker != "" && data.ResponseMarker == "" {
		d.Fail("instruction_template", "needs response_template as well")
	}
	if data.ResponseMarker != "" && data.CompletionOnly != nil && !*data.CompletionOnly {
		d.contradict("completion_only_loss", "response_template", "one trains on the prompt and the other does not")
	}
	for _, key := range []string{"response_template", "data_formatter_template"} {
		e, ok := d.given[key]
		if ok && strings.Contains(e.value.Value, `\n`) && !strings.Contains(e.value.Value, "\n") {
			d.Notice(`%s has a backslash and an n, not a newline; for a newline, put the value in double quotes`, key)
		}
	}
	if data.Packing && data.ResponseMarker != "" {
		d.Notice("response_template also holds under packing, so only answers train; " +
			"fms-hf-tuning would train on every token")
	}
	if !d.Has("data_seed") {
		data.Seed = d.Train.Seed
	}
	data.Shuffle = d.text("train_sampling_strategy") != "sequential"
	if d.text("train_sampling_strategy") == "group_by_length" {
		d.Ignore(keys.NoPadding, "train_sampling_strategy")
	}
}

func settleLengths(d *Draft) {
	data := &d.Data
	if d.Has("max_length") {
		data.DefaultLength = 0
	}
	if data.MaxLength > 0 && data.MinLength > data.MaxLength {
		d.Fail("min_sample_len", "is above the limit of %d tokens, so no row would be left", data.MaxLength)
	}
	if data.Packing && data.PackLength() == 0 {
		d.Fail("packing", "needs max_length, which is the size of a pack")
	}
	switch {
	case d.text("packing_strategy") != "bfd_split":
	case !data.Packing:
		d.Ignore("packing is off", "packing_strategy")
	case d.Has("tutti.long_rows") && data.LongRows != "truncate":
		d.Ignore("tutti.long_rows is "+data.LongRows, "packing_strategy")
	case d.Has("tutti.long_rows"):
		d.contradict("packing_strategy", "tutti.long_rows", "one splits long rows and the other cuts them")
	default:
		data.LongRows = "split"
	}
}

func settleSchedule(d *Draft) {
	o, ratio := &d.Optimizer, Value[float64](d, "warmup_ratio")
	if o.Warmup > 0 && ratio > 0 {
		d.Ignore("warmup_steps is set", "warmup_ratio")
	}
	o.Warmup = cmp.Or(o.Warmup, ratio)
	if o.Schedule == "constant" && o.Warmup > 0 {
		d.Ignore("the constant schedule has no warm-up; constant_with_warmup has", "warmup_steps", "warmup_ratio")
	}
	if strings.HasPrefix(o.Schedule, "constant") && len(o.ScheduleKwargs) > 0 {
		// transformers drops them for these two schedules, and refuses unknown ones for all others.
		d.Ignore("the schedule "+o.Schedule+" takes no arguments", "lr_scheduler_kwargs")
	}
	if !d.Has("eval_strategy") && (d.Flag("do_eval") || d.Has("eval_steps")) {
		d.Eval.Strategy = "steps"
	}
	d.Eval.Steps = cmp.Or(d.Eval.Steps, d.Log.Steps)
	if (o.Schedule == "reduce_lr_on_plateau" || o.Schedule == "greedy") && d.Eval.Strategy == "no" {
		d.Fail("lr_scheduler_type", "%s follows the held-out loss; set eval_strategy", o.Schedule)
	}
	// fms-hf-tuning's default strategy would leave a lone interval unused.
	for key, cadence := range map[string]*Cadence{"logging": &d.Log, "save": &d.Save} {
		if d.Has(key+"_steps") && !d.Has(key+"_strategy") {
			cadence.Strategy = "steps"
		}
	}
	if d.Save.Strategy == "no" && !d.Has("tutti.save_every") {
		d.Output.SaveEvery = 0
	}
	for _, c := range []struct {
		key string
		Cadence
	}{{"logging", d.Log}, {"save", d.Save}, {"eval", d.Eval}} {
		if c.Strategy != "steps" {
			d.Ignore(c.key+"_strategy is "+c.Strategy, c.key+"_steps")
		}
	}
}

func settleReports(d *Draft) {
	d.SettleTrackers()
	d.SettleHub()
	if d.Hub == nil {
		d.Ignore("push_to_hub is not set", "hub_revision")
	} else if !d.Part("hub_revision").IsOff("main") {
		d.Fail("hub_revision", "not supported; a push goes to the branch main")
	}
	if d.scoring.LoadBest || d.scoring.Patience > 0 {
		Unsupported("every evaluation counts towards the best model, so remove it")(d.Part("eval_delay"))
	}
	if d.Output.SamplePrompt != "" && d.IsSharded() {
		d.Ignore("a sharded model does not generate; use `tutti chat`", "tutti.sample_prompt")
		d.Output.SamplePrompt = ""
	}
}
