package run

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/recipe"
)

// Metric is one entry of `tutti metrics -o json`, so its fields are a contract.
type Metric struct {
	Step            int      `json:"step"`
	Epoch           float64  `json:"epoch"`
	Loss            float64  `json:"loss"`
	LearningRate    float64  `json:"learning_rate"`
	GradNorm        float64  `json:"grad_norm"`
	TokensPerSecond float64  `json:"tokens_per_second"`
	EvalLoss        *float64 `json:"eval_loss,omitempty"`
	// Further has every other value of the step, under the trainer's name for it. Names are untrusted text.
	Further map[string]float64 `json:"-"`
	// Unlogged names the figures above that a script has not given. They are absent, and not 0.
	Unlogged []string `json:"-"`
}

// Figures names the values that each of a recipe's steps has, in the order of the JSON.
var Figures = []string{"epoch", "loss", "learning_rate", "grad_norm", "tokens_per_second"}

func (m *Metric) figure(name string) *float64 {
	if at := slices.Index(Figures, name); at >= 0 {
		return [...]*float64{&m.Epoch, &m.Loss, &m.LearningRate, &m.GradNorm, &m.TokensPerSecond}[at]
	}
	return nil
}

// Value returns any metric by its name, or nil if the step has none.
func (m Metric) Value(name string) *float64 {
	switch value, logged := m.Further[name]; {
	case slices.Contains(m.Unlogged, name):
		return nil
	case slices.Contains(Figures, name):
		return m.figure(name)
	case name == "eval_loss":
		return m.EvalLoss
	case logged:
		return &value
	}
	if task, isSum := strings.CutSuffix(name, recipe.PlusGeneral); isSum {
		if own, general := m.Value(task), m.Value(recipe.EventName(recipe.General)); own != nil && general != nil {
			return new(*own + *general)
		}
	}
	return nil
}

// metricsEvent reads each field by its exact name. Decoding into Event would take a metric named "rank" or "Loss" for
// one of Event's own fields.
func metricsEvent(fields map[string]json.RawMessage) Event {
	e := Event{Kind: EventMetrics}
	if script := string(fields["script"]); script == "true" || script == `"late"` {
		e.Unlogged, e.Late = slices.Clone(Figures), script != "true"
	}
	for name, raw := range fields {
		value, err := strconv.ParseFloat(string(raw), 64)
		if err != nil {
			continue
		}
		if figure := e.figure(name); figure != nil {
			*figure = value
			e.Unlogged = slices.DeleteFunc(e.Unlogged, func(other string) bool { return other == name })
			continue
		}
		switch name {
		case "tutti":
			e.Version = int(value)
		case "time":
			e.Time = value
		case "tokens":
			e.Tokens = int(value)
		case "step":
			e.Step = int(value)
		case "eval_loss":
			e.EvalLoss = &value
		default:
			if e.Further == nil {
				e.Further = map[string]float64{}
			}
			e.Further[name] = value
		}
	}
	return e
}

// History has one entry per logged step, in order.
type History []Metric

// Metrics picks the history out of a run's events. Steps that a resumed run took again count once.
func Metrics(events []Event) History {
	metrics := History{}
	keep := func(upTo int) {
		for len(metrics) > 0 && metrics[len(metrics)-1].Step > upTo {
			metrics = metrics[:len(metrics)-1]
		}
	}
	for _, e := range events {
		switch e.Kind {
		case EventStart:
			keep(e.Step)
		case EventMetrics:
			if e.Late {
				metrics = metrics.with(e.Metric)
				continue
			}
			keep(e.Step - 1)
			metrics = append(metrics, e.Metric)
		}
	}
	return metrics
}

// with adds values to an earlier step.
func (h History) with(late Metric) History {
	at, found := slices.BinarySearchFunc(h, late.Step, func(m Metric, step int) int { return m.Step - step })
	if !found {
		return slices.Insert(h, at, late)
	}
	m := &h[at]
	m.Unlogged = slices.DeleteFunc(slices.Clone(m.Unlogged), func(name string) bool {
		value := late.Value(name)
		if value != nil {
			*m.figure(name) = *value
		}
		return value != nil
	})
	further := maps.Collect(maps.All(m.Further))
	maps.Copy(further, late.Further)
	m.Further, m.EvalLoss = further, cmp.Or(late.EvalLoss, m.EvalLoss)
	return h
}

// FurtherNames lists, sorted, the further metrics that any step has.
func (h History) FurtherNames() []string {
	seen := map[string]float64{}
	for _, m := range h {
		maps.Copy(seen, m.Further)
	}
	return slices.Sorted(maps.Keys(seen))
}

// MarshalJSON puts each entry's further metrics after its fixed fields. A method of Metric would also be Event's.
func (h History) MarshalJSON() ([]byte, error) {
	entries := make([]json.RawMessage, len(h))
	for i, m := range h {
		entry, err := json.Marshal(m)
		if err != nil {
			return nil, err
		}
		for _, name := range m.Unlogged {
			entry = bytes.Replace(entry, []byte(`,"`+name+`":0`), nil, 1)
		}
		if len(m.Further) > 0 {
			further, err := json.Marshal(m.Further)
			if err != nil {
				return nil, err
			}
			entry = slices.Concat(entry[:len(entry)-1], []byte(","), further[1:])
		}
		entries[i] = entry
	}
	return json.Marshal(entries)
}
