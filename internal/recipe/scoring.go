package recipe

import (
	"cmp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// Metrics are the built-in ones. All but General score an answer against a reference
// (trainer/tutti_trainer/evaluation/scorers.py).
var Metrics = []string{"exact", "number", "json", "labels", "tool", "f1", "chrf", General}

// General is the share of the general questions that a model answers rightly. After another figure, PlusGeneral names
// the sum of the two, by which steps and trials may be compared.
const (
	General     = "general"
	PlusGeneral = "+" + General
)

// EvalLoss is the held-out loss's name in events.
const EvalLoss = "eval_loss"

// EventName returns the name under which evaluations report a metric, such as eval_exact for exact.
func EventName(metric string) string { return "eval_" + strings.TrimPrefix(metric, "eval_") }

// ScorerOf returns the one of Metrics that gives an evaluation a figure such as eval_json/label, or "".
func ScorerOf(figure string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(figure, "eval_"), "/")
	if slices.Contains([]string{"accuracy", "precision", "recall"}, name) {
		return "labels"
	}
	if name != "labels" && name != "chrf" && slices.Contains(Metrics, name) {
		return name
	}
	return ""
}

// IsOfObjective reports whether a figure, such as eval_rewards/accuracies, comes from an objective other than SFT.
func IsOfObjective(figure string) bool {
	name := strings.TrimPrefix(figure, "eval_")
	return name == "reward" || strings.HasPrefix(name, "rewards/") || strings.HasPrefix(name, "logps/")
}

// MainMetric is the held-out figure by which steps and runs are compared, unless another is named.
func (o *Objective) MainMetric() string {
	if o.Name() == GRPO {
		return "eval_reward"
	}
	return EvalLoss
}

// Figures are the names to suggest for ScorerOf.
const Figures = "loss, exact, number, json, json/FIELD, accuracy, precision/LABEL, recall/LABEL, tool, " +
	"tool/name, f1, general or FILE.py:NAME, or after SFT reward or rewards/NAME; +general may follow all but loss"

// HasFunction reports whether a figure, such as eval_polite, is given by one of the user's functions.
func (s *Scoring) HasFunction(figure string) bool {
	return s != nil &&
		slices.ContainsFunc(s.Functions, func(f Function) bool { return EventName(f.Name) == EventName(figure) })
}

// metricName adds a metric that is written FILE.py:NAME to the functions, and returns the name by which it goes.
func metricName(d *Draft, key, text string) string {
	if _, isFunction := ParseFunction(text); !isFunction {
		return text
	}
	s, own := &d.scoring, d.function(key, text)
	switch figure := EventName(own.Name); {
	case slices.Contains(s.Functions, own):
	case s.HasFunction(figure), slices.Contains(Metrics, own.Name), ScorerOf(figure) != "", figure == EvalLoss,
		IsOfObjective(figure), figure == own.Name:
		d.Fail(key, "%s would be logged under a name that is taken or begins with eval_; rename the function", text)
		fallthrough
	default:
		s.Functions = append(s.Functions, own)
	}
	return own.Name
}

// settleScoring comes after the data has been found, since that settles whether rows are held out.
func settleScoring(d *Draft) {
	s := &d.scoring
	if d.Data.Eval == nil && d.Data.Holdout == 0 {
		d.Ignore("no rows are held out", "tutti.compare")
		if len(s.Metrics) > 0 && len(d.problems) == 0 {
			d.Fail("tutti.metrics", "needs held-out rows; set tutti.holdout or tutti.eval_data")
		}
	} else {
		d.Scoring = s
	}
	for i, text := range s.Metrics {
		s.Metrics[i] = metricName(d, "tutti.metrics", text)
	}
	for _, name := range s.Metrics {
		if !slices.Contains(Metrics, name) && !s.HasFunction(name) {
			d.Fail("tutti.metrics", "%q is not one of %s%s", name, strings.Join(Metrics, ", "),
				cmp.Or(document.Suggest(name, Metrics), ", or FILE.py:NAME; `tutti eval` also takes a judge"))
		}
	}
	settleBest(d)
	s.Metrics = unique(s.Metrics)
	if slices.Contains(s.Metrics, "chrf") {
		d.Fail("tutti.metrics", "chrf needs a package that only `tutti eval` installs; use f1 here")
	}
}

func unique(names []string) (kept []string) {
	for _, name := range names {
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}

func settleBest(d *Draft) {
	s := &d.scoring
	if strings.EqualFold(s.BestMetric, "none") {
		s.BestMetric = ""
	}
	if s.Patience == 0 {
		d.Ignore("early_stopping_patience is not set", "early_stopping_threshold")
	}
	var asking string
	switch {
	case s.LoadBest:
		asking = "load_best_model_at_end"
	case s.Patience > 0:
		asking = "early_stopping_patience"
	case s.BestMetric != "":
		asking = "metric_for_best_model"
	default:
		d.Ignore("no best model is asked for", "greater_is_better")
		return
	}
	if d.Eval.Strategy == "no" {
		d.Fail(asking, "compares evaluations; set eval_strategy to steps or epoch")
	}
	task, isSum := strings.CutSuffix(s.BestMetric, PlusGeneral)
	s.BestMetric = EventName(cmp.Or(metricName(d, "metric_for_best_model", task), d.Objective.MainMetric()))
	s.GreaterIsBetter = s.BestMetric != EvalLoss
	if greater := Value[*bool](d, "greater_is_better"); greater != nil && *greater != s.GreaterIsBetter {
		s.GreaterIsBetter = *greater
		// Only its author knows which way a function improves.
		if !s.HasFunction(s.BestMetric) {
			d.Notice("greater_is_better: %t takes the step with the worst %s for the best", *greater, s.BestMetric)
		}
	}
	if d.Objective.HasHead() {
		checkBestOfHead(d)
	} else if s.HasFunction(s.BestMetric) {
		s.Metrics = append(s.Metrics, strings.TrimPrefix(s.BestMetric, "eval_"))
	} else if scorer := ScorerOf(s.BestMetric); scorer != "" {
		s.Metrics = append(s.Metrics, scorer)
	} else if s.BestMetric != EvalLoss && (d.Objective == nil || !IsOfObjective(s.BestMetric)) {
		d.Fail("metric_for_best_model", "%q is not one of %s", strings.TrimPrefix(s.BestMetric, "eval_"), Figures)
	}
	if isSum {
		if !s.GreaterIsBetter {
			d.Fail("metric_for_best_model", "general can be added only to a metric that rises, as in exact+general")
		}
		s.BestMetric, s.Metrics = s.BestMetric+PlusGeneral, append(s.Metrics, General)
	}
}
