package recipe

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

const accelerateKey = "accelerate_config"

// launch is what an accelerate config says about training. The rest of one is about starting processes.
type launch struct {
	Kind      string `yaml:"distributed_type"`
	Precision string `yaml:"mixed_precision"`
	Processes int    `yaml:"num_processes"`
	Machines  int    `yaml:"num_machines"`
	DeepSpeed struct {
		Stage            int    `yaml:"zero_stage"`
		Offload          string `yaml:"offload_param_device"`
		OffloadOptimizer string `yaml:"offload_optimizer_device"`
		File             string `yaml:"deepspeed_config_file"`
	} `yaml:"deepspeed_config"`
	FSDP struct {
		Strategy  string `yaml:"fsdp_sharding_strategy"`
		Reshard   string `yaml:"fsdp_reshard_after_forward"`
		Offload   bool   `yaml:"fsdp_offload_params"`
		Recompute bool   `yaml:"fsdp_activation_checkpointing"`
	} `yaml:"fsdp_config"`
	Parallelism struct {
		Ring     int `yaml:"parallelism_config_cp_size"`
		Ulysses  int `yaml:"parallelism_config_sp_size"`
		Tensor   int `yaml:"parallelism_config_tp_size"`
		Shards   int `yaml:"parallelism_config_dp_shard_size"`
		Replicas int `yaml:"parallelism_config_dp_replicate_size"`
	} `yaml:"parallelism_config"`
}

// stockLaunches are the configs that TRL knows by name. Its files all ask for eight ranks, whatever the machine has.
var stockLaunches = map[string]string{
	"single_gpu": "{distributed_type: 'NO', num_processes: 1}",
	"multi_gpu":  "{distributed_type: MULTI_GPU}",
	"fsdp1":      "{distributed_type: FSDP}",
	"fsdp2":      "{distributed_type: FSDP}",
	"zero1":      "{distributed_type: DEEPSPEED, deepspeed_config: {zero_stage: 1}}",
	"zero2":      "{distributed_type: DEEPSPEED, deepspeed_config: {zero_stage: 2}}",
	"zero3":      "{distributed_type: DEEPSPEED, deepspeed_config: {zero_stage: 3}}",
}

func (f *inputFinder) readLaunch(name string) (l launch, ok bool) {
	text, isStock := stockLaunches[name]
	var err error
	switch path := f.Find(name); {
	case path != "" && !isDir(path):
		text, err = document.ReadText(path)
	case isStock:
		l.Precision = "bf16"
	default:
		names := slices.Sorted(maps.Keys(stockLaunches))
		hint := document.Suggest(name, names)
		f.Fail(accelerateKey, "%q is neither a file nor one of %s%s", name, strings.Join(names, ", "), hint)
		return l, false
	}
	if err = cmp.Or(err, yaml.Unmarshal([]byte(text), &l)); err != nil || l.Kind == "" {
		f.Fail(accelerateKey, "%s is not an accelerate config with a distributed_type", name)
		return l, false
	}
	return l, true
}

// settleAccelerate gives the config's values to the keys that the recipe leaves open.
func settleAccelerate(d *Draft) {
	name := d.text(accelerateKey)
	if name == "" {
		return
	}
	l, ok := d.readLaunch(name)
	if !ok {
		return
	}
	const args = "accelerate_launch_args."
	offer(d, args+"mixed_precision", l.Precision, true)
	widthIsOpen := !d.Has(args+"num_processes") && !d.Has(args+"num_machines")
	offer(d, args+"num_processes", strconv.Itoa(l.Processes), widthIsOpen && l.Processes > 0)
	offer(d, args+"num_machines", strconv.Itoa(l.Machines), widthIsOpen && l.Machines > 0)
	p := l.Parallelism
	if p.Tensor > 1 {
		d.Fail(accelerateKey, "parallelism_config_tp_size is not supported; remove it, and FSDP shards over all ranks")
	}
	context := max(p.Ring, 1) * max(p.Ulysses, 1)
	offer(d, "context_parallel_size", strconv.Itoa(context), context > 1)
	offer(d, "dp_shard_size", strconv.Itoa(p.Shards), p.Shards > 1 && !d.Has("fsdp"))
	offer(d, "dp_replicate_size", strconv.Itoa(p.Replicas), p.Replicas > 1)
	if strings.EqualFold(l.Kind, "DEEPSPEED") {
		z := zero{l.DeepSpeed.Stage, l.DeepSpeed.Offload == "cpu" || l.DeepSpeed.OffloadOptimizer == "cpu"}
		if l.DeepSpeed.File != "" {
			z = readDeepSpeed(d, accelerateKey, l.DeepSpeed.File)
		}
		shardAsZero(d, accelerateKey, z)
		return
	}
	strategy := d.strategyOf(l)
	if strategy == "" || d.Has("fsdp") || d.Has(args+"use_fsdp") {
		return
	}
	*slot[bool](d.keyReader, args+"use_fsdp") = true
	offer(d, args+"fsdp_sharding_strategy", strategy, true)
	offer(d, "fsdp_config.cpu_offload", "true", l.FSDP.Offload)
	offer(d, "fsdp_config.activation_checkpointing", "true", l.FSDP.Recompute)
}

// strategyOf returns how to shard, or "" for not at all.
func (r *keyReader) strategyOf(l launch) string {
	switch kind := strings.ToUpper(l.Kind); kind {
	case "NO", "MULTI_GPU", "MULTI_CPU":
		return ""
	case "FSDP":
		// FSDP2's configs say true or false where FSDP1's name a strategy.
		strategy := strings.ToLower(cmp.Or(l.FSDP.Strategy, l.FSDP.Reshard, keys.FullShard))
		return cmp.Or(map[string]string{"true": keys.FullShard, "false": keys.ShardGradOp}[strategy], strategy)
	default:
		r.Fail(accelerateKey, "the distributed_type %s is not supported; use MULTI_GPU or FSDP", kind)
		return ""
	}
}

// offer sets a key from the accelerate config if that applies, and the recipe has not set it.
func offer(d *Draft, name, value string, applies bool) {
	if applies && value != "" {
		d.Imply(d.Part(accelerateKey), name, value)
	}
}
