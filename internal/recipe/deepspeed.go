package recipe

import (
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

const deepSpeedKey = "deepspeed"

// deepSpeedTuning are the settings of a DeepSpeed file that only change its speed, its memory or its logs.
const deepSpeedTuning = "activation_checkpointing aio checkpoint comet comms_logger communication_data_type compile " +
	"csv_monitor data_types dump_state flops_profiler gradient_predivide_factor memory_breakdown prescale_gradients " +
	"sparse_gradients steps_per_print tensorboard wall_clock_breakdown wandb " +
	"zero_allow_untested_optimizer zero_force_ds_cpu_optimizer"

// zero is what a DeepSpeed config says about sharding.
type zero struct {
	stage   int
	offload bool
}

// settleDeepSpeed turns a DeepSpeed config into FSDP's keys.
func settleDeepSpeed(d *Draft) {
	from := d.Part(deepSpeedKey)
	if from.IsOff() {
		return
	}
	if d.Has("fsdp") && !d.Part("fsdp").IsOff() && d.Overridden("fsdp") == d.Overridden(deepSpeedKey) {
		d.contradict(deepSpeedKey, "fsdp", "keep one")
	}
	shardAsZero(d, deepSpeedKey, readDeepSpeed(d, deepSpeedKey, from.Node().Value))
}

func shardAsZero(d *Draft, key string, z zero) {
	strategy := map[int]string{1: keys.ShardGradOp, 2: keys.ShardGradOp, 3: keys.FullShard}[z.stage]
	if strategy == "" || d.Has("fsdp") || d.Has("accelerate_launch_args.use_fsdp") {
		return
	}
	d.Imply(d.Part(key), "fsdp", strategy)
	offloaded := ""
	if z.offload {
		d.Imply(d.Part(key), "fsdp_config.cpu_offload", true)
		offloaded = ", with the shards in host memory"
	}
	d.Notice("%s: ZeRO stage %d runs as FSDP's %s%s, without DeepSpeed", key, z.stage, strategy, offloaded)
}

// readDeepSpeed gives the recipe the values that the file fixes. As in transformers, the two must not differ.
func readDeepSpeed(d *Draft, key, name string) (z zero) {
	file, ok := d.fileAt(key, name)
	if !ok {
		return z
	}
	precision := func(name string) func(Part) {
		return func(p Part) {
			p.Each(func(setting string, value Part) {
				if setting == "enabled" && !value.IsOff("auto") {
					d.Imply(value, name, true)
				}
			})
		}
	}
	fields := Fields{
		"zero_optimization": z.read, "optimizer": func(p Part) { readDeepSpeedOptimizer(d, p) },
		"bf16": precision("bf16"), "bfloat16": precision("bf16"), "fp16": precision("fp16"),
		"scheduler":                      Unsupported("remove it, and set lr_scheduler_type and warmup_steps"),
		"gradient_clipping":              d.agreeing("max_grad_norm"),
		"gradient_accumulation_steps":    d.agreeing("gradient_accumulation_steps"),
		"train_micro_batch_size_per_gpu": d.agreeing("per_device_train_batch_size"),
	}
	for name := range strings.FieldsSeq(deepSpeedTuning) {
		fields[name] = nil
	}
	fields["train_batch_size"] = Unsupported("write auto; the recipe's keys and the ranks make the batch", "auto")
	file.Decode(fields)
	return z
}

func (z *zero) read(section Part) {
	section.Each(func(name string, value Part) {
		switch name {
		case "stage":
			value.Read(keys.Whole(0, 3), &z.stage)
		case "cpu_offload", "cpu_offload_param", "cpu_offload_params":
			z.offload = z.offload || !value.IsOff()
		case "offload_optimizer", "offload_param":
			value.Each(func(setting string, device Part) {
				if setting == "device" {
					Unsupported("shards are offloaded to host memory only; write cpu", "cpu")(device)
					z.offload = z.offload || !device.IsOff()
				}
			})
		case "zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients":
			Unsupported("ZeRO++'s quantised transfers change the arithmetic; remove it")(value)
		}
	})
}

func readDeepSpeedOptimizer(d *Draft, section Part) {
	section.Decode(Fields{
		// DeepSpeed's Adam is AdamW unless adam_w_mode is off.
		"type": Unsupported("remove the optimizer, and set optim", "adam", "adamw"),
		"params": func(params Part) {
			params.Decode(Fields{
				"lr": d.agreeing("learning_rate"), "eps": d.agreeing("adam_epsilon"),
				"weight_decay": d.agreeing("weight_decay"), "torch_adam": nil,
				"adam_w_mode": func(p Part) {
					if p.IsOff() {
						p.Fail("not supported; the optimizer is AdamW")
					}
				},
				"betas": func(betas Part) {
					if !betas.IsOff("auto") {
						for i, beta := range betas.Items("0.9") {
							d.agreeing("adam_beta" + strconv.Itoa(min(i+1, 2)))(beta)
						}
					}
				},
			})
		},
	})
}

// agreeing reads a number that is auto, or else stands for a key.
func (d *Draft) agreeing(key string) func(Part) {
	return func(p Part) {
		if p.Node().Value == "auto" {
			return
		}
		var own, recipes float64
		p.Read(keys.AnyNumber, &own)
		d.Imply(p, key, p.Node().Value)
		if keys.AnyNumber.Parse(&recipes, d.Part(key).Node()) == nil && own != recipes {
			p.Fail("is %g, but %s says %g; write auto", own, d.given[key].place(), recipes)
		}
	}
}
