package recipe

import (
	"cmp"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

// The objectives that train a head.
const (
	RewardModel = keys.Reward
	Classify    = keys.Classify
)

// TRL's defaults for reward models.
const (
	headRate     = 1e-4
	rewardLength = 1024
)

// HasHead reports whether the result is a classifier, which scores texts and writes none.
func (o *Objective) HasHead() bool { return o.Name() == RewardModel || o.Name() == Classify }

func settleHead(d *Draft) {
	const why = "a model with a head writes no answers"
	d.Ignore(why, "tutti.compare", "tutti.sample_prompt")
	d.scoring.Compare, d.Output.SamplePrompt = false, ""
	if len(d.scoring.Metrics) > 0 {
		d.Fail("tutti.metrics", "%s; remove the key, since its accuracy is always taken", why)
	}
	d.Data.DefaultLength = 0
	if d.Objective.Name() != RewardModel {
		return
	}
	if !d.Has("max_length") {
		d.Data.MaxLength = rewardLength
	}
	if !d.Has("tutti.long_rows") {
		d.Data.LongRows = "drop"
	}
}

// checkBestOfHead takes the place of the checks on a metric that scores answers.
func checkBestOfHead(d *Draft) {
	metric, known := cmp.Or(d.Part("metric_for_best_model").Node().Value, "loss"), "loss or accuracy"
	if d.Objective.Name() == RewardModel {
		known = "loss, accuracy or margin"
	}
	if !d.Objective.HeadReports(d.scoring.BestMetric) || strings.HasSuffix(metric, PlusGeneral) {
		d.Fail("metric_for_best_model", "%q is not %s", metric, known)
	}
}

// HeadReports reports whether the evaluations of a run with a head have a figure by which to choose.
func (o *Objective) HeadReports(figure string) bool {
	name := strings.TrimPrefix(figure, "eval_")
	return o.HasHead() && (name == "loss" || name == "accuracy" || name == "margin" && o.Name() == RewardModel)
}
