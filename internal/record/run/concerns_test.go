package run

import (
	"slices"
	"testing"
)

func TestALaterEvaluationReplacesOnlyTheConcernsThatItMeasured(t *testing.T) {
	report := func(model string, difference float64, distinct bool, forgot ...bool) *Evaluation {
		e := &Evaluation{Metric: "exact", Comparisons: []Comparison{
			{Model: model, Against: BaseModel, Metric: "exact", Difference: difference, Distinct: distinct},
		}}
		for _, forgot := range forgot {
			e.Forgetting = append(e.Forgetting, Forgetting{Model: model, Forgot: forgot})
		}
		return e
	}
	for i, c := range []struct {
		closing, later *Evaluation
		want           []Concern
	}{
		{nil, nil, nil},
		{report(TunedModel, 0.5, true, false), nil, nil},
		{report(TunedModel, 0.5, true, true), nil, []Concern{Forgot}},
		{report(TunedModel, -0.5, true, true), nil, []Concern{Forgot, NoBetter}},
		{report(TunedModel, 0, false), nil, []Concern{NoBetter}},
		{report(TunedModel, 0.1, false), nil, []Concern{Unproven}},
		{report(TunedModel, 0.1, false, true), report("a", 0.1, true), []Concern{Forgot}},
		{report(TunedModel, 0.1, false, true), report("a", 0.1, true, false), nil},
		{nil, report("other", 0, false, true), nil},
	} {
		status := Status{Name: "a", Summary: Summary{Comparison: c.closing}}
		if got := status.Concerns(c.later); !slices.Equal(got, c.want) {
			t.Errorf("case %d: got %q", i, got)
		}
	}
}
