package web

import (
	"math"
	"net/http"
	"slices"
	"sort"
	"strconv"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
)

// mostPoints is about what a wide chart can show. Zooming in asks for a narrower range.
const mostPoints = 1000

// line has the mean of each group of steps. Low and High keep the spikes that a mean would hide.
type line struct {
	Step []float64 `json:"step"`
	Mean []float64 `json:"mean"`
	Low  []float64 `json:"low,omitempty"`
	High []float64 `json:"high,omitempty"`
}

type point struct{ step, value float64 }

func (s *server) series(r *http.Request) (any, error) {
	h, err := s.historyOf(r)
	if err != nil {
		return nil, err
	}
	bound := func(name string, otherwise float64) float64 {
		if value, err := strconv.ParseFloat(r.URL.Query().Get(name), 64); err == nil {
			return value
		}
		return otherwise
	}
	lines := map[string]line{}
	for name, points := range curves(h) {
		lines[name] = thin(within(points, bound("from", 0), bound("to", math.Inf(1))), mostPoints)
	}
	// The page asks again while a stopped run may still have more than this answer.
	data := run.DataOf(h.others)
	return map[string]any{
		"lines": lines, "final": h.status.State.Stopped(), "none_held_out": data.Rows > 0 && data.EvalRows == 0,
	}, nil
}

func curves(h history) map[string][]point {
	all := map[string][]point{"eval_loss": nil}
	for _, name := range []string{"loss", "learning_rate", "grad_norm", "tokens_per_second"} {
		all[name] = make([]point, 0, len(h.metrics))
		for _, m := range h.metrics {
			if value := m.Value(name); value != nil {
				all[name] = append(all[name], point{float64(m.Step), *value})
			}
		}
	}
	if before := h.status.Summary.EvalLossBefore; before != nil {
		all["eval_loss"] = []point{{0, *before}}
	}
	if headline := h.status.Summary.Headline; headline != nil && headline.Before != nil {
		all[recipe.EventName(headline.Name)] = []point{{0, *headline.Before}}
	}
	for _, m := range h.metrics {
		if m.EvalLoss != nil {
			all["eval_loss"] = append(all["eval_loss"], point{float64(m.Step), *m.EvalLoss})
		}
		for name, value := range m.Further {
			all[name] = append(all[name], point{float64(m.Step), value})
		}
	}
	return all
}

// within keeps a point beyond each end, so that the line reaches the chart's edges.
func within(points []point, from, to float64) []point {
	first := max(0, sort.Search(len(points), func(i int) bool { return points[i].step >= from })-1)
	last := min(len(points), sort.Search(len(points), func(i int) bool { return points[i].step > to })+1)
	return points[first:max(first, last)]
}

func thin(points []point, most int) line {
	l := line{Step: []float64{}, Mean: []float64{}}
	size := max(1, (len(points)+most-1)/most)
	for group := range slices.Chunk(points, size) {
		sum, low, high := 0.0, math.Inf(1), math.Inf(-1)
		for _, p := range group {
			sum, low, high = sum+p.value, min(low, p.value), max(high, p.value)
		}
		l.Step, l.Mean = append(l.Step, group[len(group)-1].step), append(l.Mean, sum/float64(len(group)))
		if size > 1 {
			l.Low, l.High = append(l.Low, low), append(l.High, high)
		}
	}
	return l
}
