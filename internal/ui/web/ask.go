package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"time"

	"tutti.dev/tutti/internal/model/serve"
)

const (
	longestQuestion = 1 << 20
	longestAnswer   = 512
)

// An engine starts its reply at once, so one that does not is frozen. A token may wait for a model to load.
var replyPatience, tokenPatience = 15 * time.Second, 3 * time.Minute

func (s *server) find(r *http.Request) (serve.Endpoint, error) {
	e, err := s.source.Endpoint(r.Context(), r.PathValue("target"), r.PathValue("name"))
	if err != nil || e.Started.IsZero() {
		return e, err
	}
	found, err := s.open(r)
	if err != nil {
		return e, err
	}
	status, err := found.Status(r.Context())
	if err == nil && status.Created.After(e.Started) {
		return serve.Endpoint{}, fmt.Errorf(
			"the server at %s has the model of an earlier run of this name; stop it, and serve this one", e.URL)
	}
	return e, err
}

func (s *server) endpoint(r *http.Request) (any, error) {
	e, err := s.find(r)
	if errors.Is(err, serve.ErrNotServed) {
		return map[string]any{"models": []string{}}, nil
	}
	return map[string]any{"models": e.Models, "checkpoint": e.Checkpoint}, err
}

// ask passes a question to the run's server and streams the answer back, so that the browser never holds the key.
func (s *server) ask(w http.ResponseWriter, r *http.Request) {
	var question struct{ Model, Prompt string }
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, longestQuestion)).Decode(&question); err != nil {
		http.Error(w, "A question is JSON of up to 1 MiB.", http.StatusBadRequest)
		return
	}
	e, err := s.find(r)
	if err != nil {
		fail(w, err)
		return
	}
	body, _ := json.Marshal(map[string]any{
		"model": question.Model, "messages": []any{map[string]string{"role": "user", "content": question.Prompt}},
		"stream": true, "temperature": 0, "max_tokens": longestAnswer,
	})
	ctx, giveUp := context.WithCancel(r.Context())
	defer giveUp()
	silence := time.AfterFunc(replyPatience, giveUp)
	defer silence.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.URL+"/chat/completions",
		bytes.NewReader(body))
	if err != nil {
		fail(w, err)
		return
	}
	request.Header.Set("Content-Type", "application/json")
	if e.NeedsKey {
		request.Header.Set("X-Api-Key", e.Key)
	}
	response, err := e.Client.Do(request)
	if err != nil && (ctx.Err() != nil || errors.Is(err, syscall.ECONNREFUSED)) {
		err = fmt.Errorf("the model's server at %s does not answer; stop it, and start `tutti serve` again", e.URL)
	}
	if err != nil {
		fail(w, err)
		return
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		fail(w, refusal(response))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	silence.Reset(tokenPatience)
	_, _ = io.Copy(flusher{w, silence}, response.Body)
}

func refusal(response *http.Response) error {
	if response.StatusCode == http.StatusUnauthorized {
		return fmt.Errorf("the model's server wants its key; start `tutti ui` with the same %s", serve.KeyVariable)
	}
	var body struct{ Error struct{ Message string } }
	if json.NewDecoder(io.LimitReader(response.Body, longestQuestion)).Decode(&body) != nil ||
		body.Error.Message == "" {
		return fmt.Errorf("the model's server answered %s", response.Status)
	}
	return errors.New(body.Error.Message)
}

type flusher struct {
	w       http.ResponseWriter
	silence *time.Timer
}

func (f flusher) Write(p []byte) (int, error) {
	f.silence.Reset(tokenPatience)
	n, err := f.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.w).Flush())
}
