package recipe

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheBestModelsMetricIsTakenAndHasItsDirection(t *testing.T) {
	inFolder(t)
	const evaluated = minimal + "eval_strategy: epoch\n"
	for keys, want := range map[string]*Scoring{
		"":                            {Compare: true},
		"load_best_model_at_end=true": {Compare: true, LoadBest: true, BestMetric: "eval_loss"},
		"early_stopping_patience=2":   {Compare: true, Patience: 2, BestMetric: "eval_loss"},
		"metric_for_best_model=json/label": {Compare: true, BestMetric: "eval_json/label", GreaterIsBetter: true,
			Metrics: []string{"json"}},
		"metric_for_best_model=eval_accuracy tutti.metrics=labels,exact tutti.compare=false": {
			BestMetric: "eval_accuracy", GreaterIsBetter: true, Metrics: []string{"labels", "exact"},
		},
		"metric_for_best_model=accuracy+general": {Compare: true, BestMetric: "eval_accuracy+general",
			GreaterIsBetter: true, Metrics: []string{"labels", "general"}},
		"eval_strategy=no": nil,
	} {
		if diff := cmp.Diff(want, mustLoad(t, evaluated, strings.Fields(keys)...).Scoring); diff != "" {
			t.Errorf("%s: %s", keys, diff)
		}
	}
	backwards := mustLoad(t, evaluated, "load_best_model_at_end=true", "greater_is_better=true")
	if !backwards.Scoring.GreaterIsBetter || !strings.Contains(fmt.Sprint(backwards.Notices), "the worst eval_loss") {
		t.Errorf("got %+v, %q", backwards.Scoring, backwards.Notices)
	}
	for keys, want := range map[string]string{
		"load_best_model_at_end=true":                    "set eval_strategy",
		"tutti.metrics=exact":                            "needs held-out rows",
		"tutti.holdout=2 tutti.metrics=exakt":            "did you mean exact",
		"eval_strategy=epoch metric_for_best_model=bleu": `"bleu" is not one of loss, exact`,

		"eval_strategy=epoch metric_for_best_model=loss+general": "only to a metric that rises",
	} {
		if _, err := load("r.yaml", minimal, strings.Fields(keys)...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
