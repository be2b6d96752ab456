package recipe

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// Sampling holds GRPO's settings. A round has Batch completions, or with 0 those of Steps steps.
type Sampling struct {
	Rewards         []Reward `json:"rewards"`
	Generations     int      `json:"generations"`
	EvalGenerations int      `json:"eval_generations"`
	MaxTokens       int      `json:"max_tokens"`
	Temperature     float64  `json:"temperature"`
	TopP            float64  `json:"top_p"`
	TopK            int      `json:"top_k"`
	MinP            float64  `json:"min_p"`
	Iterations      int      `json:"iterations"`
	Steps           int      `json:"steps"`
	Batch           int      `json:"batch"`
	Epsilon         float64  `json:"epsilon"`
	EpsilonHigh     float64  `json:"epsilon_high"`
	Scale           string   `json:"scale"`
	Level           string   `json:"level"`
	MaskTruncated   bool     `json:"mask_truncated"`
	BiasCorrection  bool     `json:"bias_correction"`
}

// Reward is a Model, a Function in a File or a Module, or with none of these a built-in one.
type Reward struct {
	Name     string  `json:"name"`
	Weight   float64 `json:"weight"`
	Model    string  `json:"model,omitempty"`
	File     string  `json:"file,omitempty"`
	Module   string  `json:"module,omitempty"`
	Function string  `json:"function,omitempty"`
}

// builtInRewards gives the name that TRL logs for each that its recipes can name.
var builtInRewards = map[string]string{
	"accuracy_reward":              "accuracy_reward",
	"reasoning_accuracy_reward":    "reasoning_accuracy_reward",
	"think_format_reward":          "think_format_reward",
	"get_soft_overlong_punishment": "soft_overlong_punishment_reward",
}

// Rewards is empty for nil, and for every objective but GRPO.
func (o *Objective) Rewards() []Reward {
	if o == nil || o.Sampling == nil {
		return nil
	}
	return o.Sampling.Rewards
}

// Packages lists the Python requirements of the rewards.
func (o *Objective) Packages() (packages []string) {
	for _, reward := range o.Rewards() {
		switch {
		case reward.Function != "" || reward.Model != "":
		case strings.HasSuffix(reward.Name, "accuracy_reward"):
			packages = append(packages, "math-verify>=0.8,<1")
		case reward.Name == "chrf":
			packages = append(packages, ChrfPackage)
		}
	}
	return unique(packages)
}

// ChrfPackage is what the metric chrf needs.
const ChrfPackage = "sacrebleu>=2.4,<3"

type samplingDraft struct {
	rounds         Sampling
	rewardFuncs    []string
	rewardWeights  []float64
	rewardModel    string
	microSteps     int
	promptLimit    int
	shufflePrompts bool
}

func defaultSampling() Sampling {
	return Sampling{
		Generations: 8, MaxTokens: 512, Temperature: 1, TopP: 1, Iterations: 1, Steps: 1, Epsilon: 0.2,
		Scale: "group", Level: "token", BiasCorrection: true,
	}
}

// lengthKeys are GRPO's, and also stand in older configs of DPO, KTO and ORPO.
func (d *draft) lengthKeys() []key {
	return []key{
		named("max_completion_length", atLeast(&d.rounds.MaxTokens, 1)),
		named("max_prompt_length", limit(&d.promptLimit, 1)),
	}
}

func (d *draft) samplingKeys() []key {
	s := &d.rounds
	upToOne := bounds{"a number above 0, up to 1", func(v float64) bool { return v > 0 && v <= 1 }}
	const ownSampler = "completions are sampled from the weights that train, and not by vLLM"
	return slices.Concat(
		[]key{
			named("reward_funcs", words(&d.rewardFuncs)),
			named("reward_model_name_or_path", word(&d.rewardModel)),
			named("reward_weights", numbers(&d.rewardWeights)),
			named("num_generations", atLeast(&s.Generations, 2)),
			named("num_generations_eval", atLeast(&s.EvalGenerations, 1)),
			named("temperature", number(&s.Temperature, positive)),
			named("top_p", number(&s.TopP, upToOne)),
			named("top_k", limit(&s.TopK, 0)),
			named("min_p", number(&s.MinP, share)),
			named("num_iterations", atLeast(&s.Iterations, 1)),
			named("steps_per_generation", atLeast(&d.microSteps, 1)),
			named("generation_batch_size", atLeast(&s.Batch, 2)),
			named("epsilon", number(&s.Epsilon, notNegative)),
			named("epsilon_high", number(&s.EpsilonHigh, notNegative)),
			named("scale_rewards", oneOf(&s.Scale, "group", "batch", "none", "true=group", "false=none")),
			named("importance_sampling_level", oneOf(&s.Level, "token", "sequence")),
			named("mask_truncated_completions", flag(&s.MaskTruncated)),
			named("use_bias_correction_kl", flag(&s.BiasCorrection)),
		},
		d.idleKey(ownSampler, "use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode vllm_server_base_url "+
			"vllm_server_host vllm_server_port vllm_server_timeout vllm_group_port vllm_gpu_memory_utilization "+
			"vllm_max_model_length vllm_tensor_parallel_size vllm_importance_sampling_correction "+
			"vllm_importance_sampling_mode vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min "+
			"vllm_importance_sampling_cap"),
		d.idleKey("tutti batches its sampling itself", "use_transformers_continuous_batching use_transformers_paged "+
			"transformers_continuous_batching_config cache_implementation ds3_gather_for_generation"),
		d.idleKey("`tutti ui` always shows sampled completions", "log_completions num_completions_to_print "+
			"log_unique_prompts log_multimodal"),
		d.idleKey("that loss is not supported", "sapo_temperature_neg sapo_temperature_pos vespo_k_pos vespo_lambda_pos "+
			"vespo_k_neg vespo_lambda_neg"),
		d.idleKey("there is no entropy bonus", "entropy_coef_min entropy_coef_max entropy_coef_delta entropy_target"),
		refused("repetition_penalty top_entropy_quantile", "remove the key", "1", "1.0"),
		refused("multi_objective_aggregation", "rewards are summed, and then normalised", "sum_then_normalize"),
		refused("generation_kwargs", "use temperature, top_p, top_k and min_p"),
		refused("delta entropy_coef use_adaptive_entropy off_policy_mask_threshold cast_lm_head_to_fp32 "+
			"max_tool_calling_iterations vllm_structured_outputs_regex log_completions_hub_repo", "remove the key"),
	)
}

func (d *draft) settleSampling() {
	s := &d.rounds
	d.Objective.Sampling = s
	s.EvalGenerations = cmp.Or(s.EvalGenerations, s.Generations)
	if !d.has("epsilon_high") {
		s.EpsilonHigh = s.Epsilon
	}
	// Only prompts are tokenised, and TRL does not limit them.
	if !d.has("max_length") || d.has("max_prompt_length") {
		d.Data.MaxLength, d.Data.DefaultLength = d.promptLimit, 0
	}
	if d.has("shuffle_dataset") {
		d.Data.Shuffle, d.Objective.Candidates[0].Shuffle = d.shufflePrompts, d.shufflePrompts
	}
	// The comparison goes by references; the held-out reward takes its place.
	d.scoring.Compare = d.scoring.Compare && d.has("tutti.compare")
	accumulation := d.Train.Accumulation
	switch {
	case d.microSteps > 0 && s.Batch > 0:
		d.contradict("generation_batch_size", "steps_per_generation", "keep one")
	case d.microSteps%accumulation == 0:
		s.Steps = max(1, d.microSteps/accumulation)
	case accumulation%d.microSteps == 0 && s.Iterations == 1:
		d.ignore("a step's completions are sampled at once, from the same weights", "steps_per_generation")
	default:
		d.fail("steps_per_generation", "must be a multiple of gradient_accumulation_steps, which is %d", accumulation)
	}
}

var (
	dottedPath   = regexp.MustCompile(`^\w+(\.\w+)+$`)
	fileFunction = regexp.MustCompile(`^(.+\.py):(\w+)$`)
)

// locateRewards keeps TRL's order, in which the model comes first.
func (d *draft) locateRewards() {
	if d.Objective.Name() != GRPO {
		return
	}
	var rewards []Reward
	if d.rewardModel != "" {
		path := d.modelAt("reward_model_name_or_path", d.rewardModel, "config.json")
		rewards = append(rewards, Reward{Name: filepath.Base(d.rewardModel), Model: path})
	}
	for _, name := range d.rewardFuncs {
		rewards = append(rewards, d.reward(name))
	}
	if len(rewards) == 0 && !d.reported("reward_funcs") {
		d.fail("reward_funcs", "is required for GRPO, unless reward_model_name_or_path names a reward model")
	}
	if d.has("reward_weights") && len(d.rewardWeights) != len(rewards) {
		d.fail("reward_weights", "has %d numbers for %d rewards", len(d.rewardWeights), len(rewards))
		return
	}
	for i := range rewards {
		if rewards[i].Weight = 1; d.has("reward_weights") {
			rewards[i].Weight = d.rewardWeights[i]
		}
		if name := rewards[i].Name; name != "" && slices.ContainsFunc(rewards[:i], func(r Reward) bool { return r.Name == name }) {
			d.fail("reward_funcs", "two rewards are named %s; rename one", name)
		}
	}
	d.rounds.Rewards = rewards
}

func (d *draft) reward(name string) Reward {
	if own, known := builtInRewards[strings.TrimPrefix(name, "trl.rewards.")]; known {
		return Reward{Name: own}
	}
	if slices.Contains(Metrics, name) {
		return Reward{Name: name}
	}
	if parts := fileFunction.FindStringSubmatch(name); parts != nil {
		file := d.find(parts[1])
		if file == "" {
			d.failMissing("reward_funcs", parts[1])
		}
		return Reward{Name: parts[2], File: file, Function: parts[2]}
	}
	if !dottedPath.MatchString(name) || strings.HasSuffix(name, ".py") {
		known := slices.Clone(Metrics)
		for builtIn := range builtInRewards {
			known = append(known, builtIn)
		}
		slices.Sort(known)
		d.fail("reward_funcs", "%q is not module.function, FILE.py:FUNCTION or one of %s%s",
			name, strings.Join(known, ", "), document.SuggestKey(name, known))
		return Reward{}
	}
	dot := strings.LastIndex(name, ".")
	module, function := name[:dot], name[dot+1:]
	if file := d.find(strings.ReplaceAll(module, ".", "/") + ".py"); file != "" {
		return Reward{Name: function, File: file, Function: function}
	}
	return Reward{Name: function, Module: module, Function: function}
}
