package evaluate

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// The figures of a model's forgetting that may be required, besides its metrics.
const (
	drift  = "drift"
	forgot = "forgot"
)

// The name is as long as it can be, since it may have a label of the data in it.
var requirementForm = regexp.MustCompile(`^\s*(.*[^\s<>=])\s*(>=|<=|==|>|<)\s*([^\s<>=]+)\s*$`)

// Requirement is a bound on a figure of each model that `tutti eval` is given.
type Requirement struct {
	figure, relation string
	bound            float64
}

// Require reads the values of --require, and adds the metrics that they need to those that are taken.
func (o *Options) Require(texts []string) (all []Requirement, _ error) {
	for _, text := range texts {
		parts := requirementForm.FindStringSubmatch(text)
		if parts == nil {
			return nil, fmt.Errorf("--require %q is not like 'exact>=0.8'; quote it, or the shell takes the >", text)
		}
		bound, err := strconv.ParseFloat(parts[3], 64)
		if err != nil || math.IsNaN(bound) || math.IsInf(bound, 0) {
			return nil, fmt.Errorf("--require %q: %s is not a number such as 0.8", text, parts[3])
		}
		r := Requirement{strings.TrimPrefix(parts[1], "eval_"), parts[2], bound}
		scorer := recipe.ScorerOf(r.figure)
		if r.figure == "chrf" {
			scorer = r.figure
		}
		if scorer != "" && !slices.Contains(o.Required, scorer) {
			o.Required = append(o.Required, scorer)
		}
		all = append(all, r)
	}
	return all, nil
}

func (r Requirement) holds(value float64) bool {
	// A mean of scores may miss a bound that it meets by rounding.
	equal := math.Abs(value-r.bound) <= 1e-9
	if equal || r.relation == "==" {
		return equal && strings.HasSuffix(r.relation, "=")
	}
	return value > r.bound == strings.HasPrefix(r.relation, ">")
}

// Unmet names each requirement that a model misses. One that names no figure of the model is a mistake of usage.
func Unmet(requirements []Requirement, e *run.Evaluation) error {
	var missed []error
	for _, result := range e.Results {
		if result.IsYardstick() {
			continue
		}
		figures := figuresOf(result, e)
		for _, r := range requirements {
			value, has := figures[r.figure]
			if !has {
				names := slices.Sorted(maps.Keys(figures))
				return target.UsageErrorf("--require: %s has no %s, only %s%s",
					result.Model, r.figure, strings.Join(names, ", "), document.Suggest(r.figure, names))
			}
			if !r.holds(value) {
				missed = append(missed, fmt.Errorf("%s has %s %.6g, and %s%g is required",
					result.Model, r.figure, value, r.relation, r.bound))
			}
		}
	}
	return errors.Join(missed...)
}

func figuresOf(result run.Result, e *run.Evaluation) map[string]float64 {
	figures := map[string]float64{}
	if f, measured := e.ForgettingOf(result.Model); measured && f.Drift != nil {
		figures[drift], figures[forgot] = *f.Drift, 0
		if f.Forgot {
			figures[forgot] = 1
		}
	}
	for name, score := range result.Metrics {
		figures[name] = score.Value
	}
	return figures
}
