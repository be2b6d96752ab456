package web

import (
	"net/http"
	"slices"

	"tutti.dev/tutti/internal/model/evaluate"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/runs/sweep"
	"tutti.dev/tutti/internal/target"
)

const mostRows = 200

// evaluation returns the run's last `tutti eval`, with the first rows of one outcome and the count of each.
func (s *server) evaluation(r *http.Request) (any, error) {
	found, err := s.open(r)
	if err != nil {
		return nil, err
	}
	status, err := found.Status(r.Context())
	if err != nil {
		return nil, err
	}
	report, err := evaluate.Latest(status)
	if report == nil || err != nil {
		return map[string]any{"report": status.Summary.Comparison, "model": "tuned"}, err
	}
	wanted, counts := run.Outcome(r.URL.Query().Get("outcome")), map[run.Outcome]int{}
	unfinished := map[string]int{}
	report.Answers = slices.DeleteFunc(report.Answers, func(row run.AnsweredRow) bool {
		for model := range row.Unfinished {
			unfinished[model]++
		}
		outcome := row.Outcome(status.Name)
		counts[outcome]++
		return wanted != "" && outcome != wanted
	})
	report.Answers = report.Answers[:min(mostRows, len(report.Answers))]
	return map[string]any{"report": report, "model": status.Name, "counts": counts, "unfinished": unfinished}, nil
}

// sweep returns the one of which the run is a trial, if any.
func (s *server) sweep(r *http.Request) (any, error) {
	store, err := locate.Store()
	if err != nil {
		return nil, err
	}
	result, err := sweep.Of(r.Context(), store, r.PathValue("name"), func(name string) (target.Run, error) {
		return s.source.Open(r.Context(), r.PathValue("target"), name)
	})
	return map[string]any{"sweep": result}, err
}
