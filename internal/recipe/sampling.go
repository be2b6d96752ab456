package recipe

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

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

// Packages lists the Python requirements of the rewards and the environment.
func (o *Objective) Packages() (packages []string) {
	for _, reward := range o.Rewards() {
		if reward.Name == "chrf" && reward.Function == "" && reward.Model == "" {
			packages = append(packages, ChrfPackage)
		}
	}
	if t := o.Toolset(); t != nil && t.EnvironmentURL != "" {
		packages = append(packages, websocketsPackage)
	}
	return unique(packages)
}

// ChrfPackage is what the metric chrf needs.
const ChrfPackage = "sacrebleu>=2.4,<3"

func settleSampling(d *Draft) {
	s := &d.rounds
	d.Objective.Sampling = s
	s.EvalGenerations = cmp.Or(s.EvalGenerations, s.Generations)
	if !d.Has("epsilon_high") {
		s.EpsilonHigh = s.Epsilon
	}
	// Only prompts are tokenised, and TRL does not limit them.
	if !d.Has("max_length") || d.Has("max_prompt_length") {
		d.Data.MaxLength, d.Data.DefaultLength = d.whole("max_prompt_length"), 0
	}
	if d.Has("shuffle_dataset") {
		d.Data.Shuffle = d.Flag("shuffle_dataset")
		d.Objective.Candidates[0].Shuffle = d.Data.Shuffle
	}
	// The closing comparison needs reference answers, so GRPO reports the held-out reward instead.
	d.scoring.Compare = d.scoring.Compare && d.Has("tutti.compare")
	accumulation, microSteps := d.Train.Accumulation, d.whole("steps_per_generation")
	s.Steps = 1
	switch {
	case microSteps > 0 && s.Batch > 0:
		d.contradict("generation_batch_size", "steps_per_generation", "keep one")
	case microSteps%accumulation == 0:
		s.Steps = max(1, microSteps/accumulation)
	case accumulation%microSteps == 0 && s.Iterations == 1:
		d.Ignore("a step's completions are sampled at once, from the same weights", "steps_per_generation")
	default:
		d.Fail("steps_per_generation", "must be a multiple of gradient_accumulation_steps, which is %d", accumulation)
	}
}

var dottedPath = regexp.MustCompile(`^\w+(\.\w+)+$`)

// locateRewards keeps TRL's order, in which the model comes first.
func locateRewards(d *Draft) {
	if d.Objective.Name() != GRPO {
		return
	}
	rewards := []Reward{}
	if model := d.text("reward_model_name_or_path"); model != "" {
		needs := "config.json"
		if folder := d.Find(model); folder != "" && exists(filepath.Join(folder, adapterConfig)) {
			needs = adapterConfig
		}
		path := d.ModelAt("reward_model_name_or_path", model, needs)
		rewards = append(rewards, Reward{Name: filepath.Base(model), Model: path})
	}
	for _, name := range Value[[]string](d, "reward_funcs") {
		rewards = append(rewards, reward(d, name))
	}
	if len(rewards) == 0 && !d.Reported("reward_funcs") && d.text("environment_factory") == "" {
		d.Fail("reward_funcs", "is required for GRPO, unless reward_model_name_or_path names a reward model or "+
			"environment_factory an environment")
	}
	weights := Value[[]float64](d, "reward_weights")
	if d.Has("reward_weights") && len(weights) != len(rewards) {
		d.Fail("reward_weights", "has %d numbers for %d rewards", len(weights), len(rewards))
		return
	}
	for i := range rewards {
		if rewards[i].Weight = 1; d.Has("reward_weights") {
			rewards[i].Weight = weights[i]
		}
		name := rewards[i].Name
		if name != "" && slices.ContainsFunc(rewards[:i], func(r Reward) bool { return r.Name == name }) {
			d.Fail("reward_funcs", "two rewards are named %s; rename one", name)
		}
	}
	d.rounds.Rewards = rewards
}

func reward(d *Draft, name string) Reward {
	if own, known := builtInRewards[strings.TrimPrefix(name, "trl.rewards.")]; known {
		return Reward{Name: own}
	}
	if slices.Contains(Metrics, name) {
		return Reward{Name: name}
	}
	if _, isFunction := ParseFunction(name); isFunction {
		own := d.function("reward_funcs", name)
		return Reward{Name: own.Name, File: own.File, Function: own.Name}
	}
	if !dottedPath.MatchString(name) || strings.HasSuffix(name, ".py") {
		known := slices.Clone(Metrics)
		for builtIn := range builtInRewards {
			known = append(known, builtIn)
		}
		slices.Sort(known)
		d.Fail("reward_funcs", "%q is not module.function, FILE.py:FUNCTION or one of %s%s",
			name, strings.Join(known, ", "), document.SuggestKey(name, known))
		return Reward{}
	}
	dot := strings.LastIndex(name, ".")
	module, function := name[:dot], name[dot+1:]
	if file := d.Find(strings.ReplaceAll(module, ".", "/") + ".py"); file != "" {
		return Reward{Name: function, File: file, Function: function}
	}
	return Reward{Name: function, Module: module, Function: function}
}
