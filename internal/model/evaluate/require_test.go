package evaluate

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

const scored = `{"results": [
	{"model": "base", "metrics": {"exact": {"value": 0}}},
	{"model": "a", "metrics": {"exact": {"value": 0.7999999999999999}, "recall/>50K": {"value": 0.5}}}],
	"forgetting": [{"model": "a", "forgot": true, "drift": 0.4}]}`

func TestRequirementsBindEachModelButTheBase(t *testing.T) {
	var report run.Evaluation
	if err := json.Unmarshal([]byte(scored), &report); err != nil {
		t.Fatal(err)
	}
	for text, met := range map[string]bool{
		"exact>=0.8": true, "exact>0.8": false, "exact<0.8": false, " eval_exact <= .8 ": true, "exact==0.8": true,
		"exact>=0.81": false, "exact>0.7": true, "exact<0.9": true, "exact<=0.7": false, "exact==0.9": false,
		"recall/>50K>=0.5": true, "drift<0.5": true, "drift<0.3": false, "forgot==0": false, "exact>-1": true,
	} {
		requirements, err := new(Options).Require([]string{text})
		if err != nil {
			t.Fatal(err)
		}
		if err := Unmet(requirements, &report); (err == nil) != met || errors.As(err, &target.UsageError{}) {
			t.Errorf("%s: %v", text, err)
		}
	}
	requirements, _ := new(Options).Require([]string{"exakt>=0"})
	err := Unmet(requirements, &report)
	if !errors.As(err, &target.UsageError{}) || !strings.Contains(fmt.Sprint(err), "did you mean exact") {
		t.Errorf("got %v", err)
	}
}

func TestARequirementIsWellFormedAndBringsItsMetric(t *testing.T) {
	for _, text := range []string{"exact", "exact=0.8", ">=0.8", "exact>=", "exact>=80%", "exact>=NaN", "exact=>1"} {
		if _, err := new(Options).Require([]string{text}); err == nil {
			t.Errorf("%s passes", text)
		}
	}
	var o Options
	_, err := o.Require([]string{"recall/a>0", "accuracy>0", "general>0", "drift<1", "chrf>0"})
	if err != nil || !slices.Equal(o.Required, []string{"labels", "general", "chrf"}) {
		t.Errorf("got %q, %v", o.Required, err)
	}
}
