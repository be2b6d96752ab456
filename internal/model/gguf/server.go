package gguf

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"time"

	"tutti.dev/tutti/internal/host/pyenv"
)

// server is a llama-server on loopback.
type server struct {
	url  string
	stop func()
	// last is the prompt that it has last been given.
	last []int
}

// Serve starts llama-server on loopback for a GGUF, with the file's own chat template, and returns its origin once it
// answers. It takes `slots` requests at once, of up to `tokens` tokens each. The flags go to llama-server.
func Serve(
	ctx context.Context, installer pyenv.Interpreters, file string, slots, tokens int, flags ...string,
) (url string, stop func(), err error) {
	program, err := FindProgram(ctx, installer, "llama-server")
	if err != nil {
		return "", nil, fmt.Errorf("a GGUF needs llama.cpp: %w\nInstall llama.cpp or micromamba", err)
	}
	s, err := startServer(ctx, program, file, slots, tokens, flags...)
	if err != nil {
		return "", nil, err
	}
	return s.url, s.stop, nil
}

func startServer(ctx context.Context, program, file string, slots, tokens int, flags ...string) (*server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := listener.Addr().(*net.TCPAddr)
	listener.Close()
	life, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(life, program, append([]string{
		"--model", file, "--jinja", "--ctx-size", fmt.Sprint(slots * tokens), "--parallel", fmt.Sprint(slots),
		"--host", "127.0.0.1", "--port", fmt.Sprint(address.Port),
	}, flags...)...)
	// A debugger's stack would push the cause of a crash out of the lines that are shown.
	cmd.Env = append(cmd.Environ(), "GGML_NO_BACKTRACE=1")
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	ended := make(chan struct{})
	go func() {
		if err := cmd.Run(); err != nil {
			fmt.Fprintln(&log, err)
		}
		close(ended)
	}()
	s := &server{url: "http://" + address.String(), stop: func() {
		kill()
		<-ended
	}}
	for s.call(ctx, http.MethodGet, "/health", nil, new(any)) != nil {
		select {
		case <-ended:
			return nil, programFailure(program, log.Bytes())
		case <-time.After(100 * time.Millisecond):
		}
	}
	return s, nil
}

func (s *server) call(ctx context.Context, method, path string, body, into any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ = io.ReadAll(io.LimitReader(response.Body, 500))
		return fmt.Errorf("llama.cpp refuses %s: %s", path, text)
	}
	return json.NewDecoder(response.Body).Decode(into)
}

// promptOf applies the file's own chat template.
func (s *server) promptOf(ctx context.Context, request json.RawMessage) (string, error) {
	var reply struct{ Prompt string }
	err := s.call(ctx, http.MethodPost, "/apply-template", request, &reply)
	return reply.Prompt, err
}

// tokens has the first token too, where llama.cpp adds one.
func (s *server) tokens(ctx context.Context, text string) ([]int, error) {
	var reply struct{ Tokens []int }
	err := s.call(ctx, http.MethodPost, "/tokenize", map[string]any{"content": text, "add_special": true}, &reply)
	return reply.Tokens, err
}

// candidate is a token that may come next.
type candidate struct {
	ID      int
	LogProb float64
}

// likeliest returns the tokens that are most likely to come next, the best first.
//
// llama-server fails a request whose text is not valid UTF-8, as a token of one byte is not. So it is made to write a
// full stop. The probabilities that it reports are those from before that bias.
func (s *server) likeliest(ctx context.Context, prompt []int, count int) ([]candidate, error) {
	var reply struct {
		Steps []struct {
			Top []candidate `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	if err := s.write(ctx, prompt, ".", count, &reply); err != nil {
		return nil, err
	}
	if len(reply.Steps) == 0 || len(reply.Steps[0].Top) == 0 {
		return nil, errors.New("llama-server reports no probabilities")
	}
	return reply.Steps[0].Top, nil
}

// stopsAt reports whether llama.cpp ends an answer at a token.
func (s *server) stopsAt(ctx context.Context, prompt []int, token int) (bool, error) {
	var reply struct {
		StopType string `json:"stop_type"`
	}
	err := s.write(ctx, prompt, token, 0, &reply)
	return reply.StopType == "eos", err
}

// write has llama.cpp write one token, which is given by its id or its text, and report as many candidates.
func (s *server) write(ctx context.Context, prompt []int, token any, candidates int, into any) error {
	// b9222 aborts when a model with recurrent layers is given a prompt that its cache holds whole.
	continues := len(s.last) > 0 && len(prompt) > len(s.last) && slices.Equal(prompt[:len(s.last)], s.last)
	s.last = prompt
	return s.call(ctx, http.MethodPost, "/completion", map[string]any{
		"cache_prompt":    continues,
		"prompt":          prompt,
		"n_predict":       1,
		"temperature":     0,
		"logit_bias":      [][]any{{token, 1000}},
		"n_probs":         candidates,
		"response_fields": []string{"completion_probabilities", "stop_type"},
	}, into)
}
