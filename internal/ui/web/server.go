// Package web is `tutti ui`: a page inside the binary, and the JSON that it reads.
package web

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"time"

	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

//go:embed static
var static embed.FS

// Source is where the runs are. A run is known by its Status's Target and Name.
type Source interface {
	// List returns the runs that it can read, even with an error about others.
	List(ctx context.Context) ([]run.Status, error)
	Open(ctx context.Context, target, name string) (target.Run, error)
	// Endpoint's error wraps serve.ErrNotServed when the run's model has no server.
	Endpoint(ctx context.Context, target, name string) (serve.Endpoint, error)
}

// requestTimeout bounds a request to a cluster, so that one that is down shows as an error.
const requestTimeout = 60 * time.Second

type server struct {
	source  Source
	history histories
}

// Handler serves the page. With a token it demands that; without, it answers only to this machine's names.
func Handler(source Source, token string) http.Handler {
	s, mux := &server{source: source}, http.NewServeMux()
	files, _ := fs.Sub(static, "static")
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("GET /api/runs", asJSON(s.list))
	const one = "/api/runs/{target}/{name}/"
	mux.HandleFunc("GET "+one+"series", asJSON(s.series))
	mux.HandleFunc("GET "+one+"timeline", asJSON(s.timeline))
	mux.HandleFunc("GET "+one+"config", asJSON(s.config))
	mux.HandleFunc("GET "+one+"endpoint", asJSON(s.endpoint))
	mux.HandleFunc("GET "+one+"evaluation", asJSON(s.evaluation))
	mux.HandleFunc("GET "+one+"samples", asJSON(s.samples))
	mux.HandleFunc("GET "+one+"sweep", asJSON(s.sweep))
	mux.HandleFunc("GET "+one+"logs", s.logs)
	mux.HandleFunc("POST "+one+"ask", s.ask)
	return guard(mux, token)
}

func asJSON(answer func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		value, err := answer(r.WithContext(ctx))
		if err != nil {
			fail(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value)
	}
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if errors.Is(err, run.ErrNotFound) || errors.Is(err, serve.ErrNotServed) {
		status = http.StatusNotFound
	}
	http.Error(w, err.Error(), status)
}

func (s *server) open(r *http.Request) (target.Run, error) {
	return s.source.Open(r.Context(), r.PathValue("target"), r.PathValue("name"))
}

func (s *server) list(r *http.Request) (any, error) {
	runs, err := s.source.List(r.Context())
	answer := map[string]any{"runs": append([]run.Status{}, runs...)}
	if err != nil {
		answer["problem"] = err.Error()
	}
	return answer, nil
}
