package gguf

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	answerLimit = 96
	// contextTokens holds the longest prompt that shipping/proof.py takes from a row, and its answer.
	contextTokens = 2048
	// Log-probabilities are compared at the first positions of each answer, for the likeliest candidates at each.
	positionLimit, candidateCount = 16, 8
	// With fewer positions, rounding could look like lost tuning by chance.
	leastPositions = 32
	// leastAgreement tells a damaged model from one that has only been rounded.
	leastAgreement = 0.5
)

// probeChats have what templates and tokenizers often get wrong: a system message, turns, digits, spacing, scripts.
var probeChats = [][]message{
	{{"user", "What is the capital of France?"}},
	{{"system", "Answer briefly."}, {"user", "Add 1234 and 56.7, then say \"done\"."}},
	{{"user", "Hello!"}, {"assistant", "Hello. How can I help?"}, {"user", "Translate:\n\n    café, 東京 🙂"}},
}

// Check says how llama.cpp ran a file. It is there only if every prompt had the tokens of training.
type Check struct {
	Prompts int `json:"prompts"`
	// Rows counts the prompts that are rows of the training data.
	Rows       int `json:"rows"`
	StopTokens int `json:"stop_tokens"`
	// Stopped counts the answers that ended by themselves, and Same those that are the run's own.
	Stopped int `json:"stopped"`
	Same    int `json:"same_answers"`
	// Agreement is the share of the answers' Tokens that the run's model would have chosen too.
	Tokens    int      `json:"tokens"`
	Agreement float64  `json:"agreement"`
	Fidelity  Fidelity `json:"fidelity"`
	// Unquantised is that of the file that llama-quantize read, if it ran.
	Unquantised *Fidelity `json:"unquantised,omitempty"`
	// Images is nil without a projector.
	Images *ImageCheck `json:"images,omitempty"`
}

// Lines describes the check in sentences.
func (c Check) Lines() []string {
	lines := []string{
		fmt.Sprintf("Prompts: all %d have the tokens of training, and %d of them are training rows", c.Prompts, c.Rows),
		fmt.Sprintf(
			"Stopping: every stop token ends an answer; %d of %d answers ended within %d tokens",
			c.Stopped,
			c.Prompts,
			answerLimit,
		),
		fmt.Sprintf(
			"Agreement: %d of %d answers are the run's own, and %.1f%% of their %d tokens",
			c.Same,
			c.Prompts,
			100*c.Agreement,
			c.Tokens,
		),
		"Tuning: " + c.Fidelity.String(),
	}
	if c.Unquantised != nil {
		lines = append(lines, "Before quantising: "+c.Unquantised.String())
	}
	if c.Images != nil {
		lines = append(lines, "Images: "+c.Images.String())
	}
	return lines
}

// check runs the file, and then the one that it was quantised from, unless that is "". There rounding hides no fault.
func (e Export) check(
	ctx context.Context, program, file, unquantised, projector string, converter *converter,
) (*Check, error) {
	m := converter.model
	s, err := startServer(ctx, program, file, 1, contextTokens)
	if err != nil {
		return nil, err
	}
	defer s.stop()
	prompts, err := checkPrompts(ctx, s, m)
	if err != nil {
		return nil, err
	}
	if len(prompts) == 0 {
		e.Reporter.Notice(
			"the GGUF is not checked, because the model has no chat template and its rows are not on this machine",
		)
		return nil, nil
	}
	if err := checkStops(ctx, s, m.Stops, prompts[0]); err != nil {
		return nil, err
	}
	result := &Check{Prompts: len(prompts), Rows: len(m.Rows), StopTokens: len(m.Stops)}
	answers := make([]answer, len(prompts))
	for i, p := range prompts {
		if answers[i], err = greedyAnswer(ctx, s, m, p); err != nil {
			return nil, err
		}
		if m.isStop(answers[i].Tokens[len(answers[i].Tokens)-1]) {
			result.Stopped++
		}
	}
	final, err := measure(ctx, s, m.paths(answers))
	// Each model in turn needs the memory.
	s.stop()
	var whole measurement
	if err == nil && unquantised != "" {
		whole, err = measureFile(ctx, program, unquantised, m.paths(answers))
	}
	var seen []answer
	if err == nil && projector != "" {
		result.Images, seen, err = askAboutImages(ctx, program, file, ImageFlags(projector, m.ImageTokens), m.Images)
	}
	if err != nil {
		return nil, err
	}
	all, err := converter.score(slices.Concat(seen, answers, final.paths, whole.paths))
	if err != nil {
		return nil, err
	}
	if result.Images != nil {
		if doubt, err := result.Images.weigh(seen, all[:len(seen)]); err != nil {
			return nil, err
		} else if doubt != "" {
			e.Reporter.Notice(doubt)
		}
		all = all[len(seen):]
	}
	own, measured := all[:len(answers)], all[len(answers):]
	result.Fidelity = final.fidelity(measured[:len(final.paths)])
	if unquantised != "" {
		result.Unquantised = new(whole.fidelity(measured[len(final.paths):]))
	}
	if err := cmp.Or(result.judge(), result.weigh(answers, own)); err != nil {
		return nil, err
	}
	if doubt := result.doubt(); doubt != "" {
		e.Reporter.Notice(doubt)
	}
	return result, nil
}

func (c *Check) judge() error {
	if c.Unquantised == nil {
		return c.Fidelity.judgeConverted()
	}
	return cmp.Or(c.Unquantised.judgeConverted(), c.Fidelity.judgeQuantised())
}

// doubt says why a file that has passed may still be no better than its base model, or is "".
func (c *Check) doubt() string {
	switch {
	case c.Fidelity.Tuning == nil:
		return "the check could not load the base model, so it has compared the GGUF with the run alone"
	case c.Fidelity.Tuning.shows():
		return ""
	case c.Unquantised != nil && c.Unquantised.Tuning.shows():
		return "quantising changes this model more than tuning did, so the check cannot tell the GGUF from its base " +
			"model, though it could before quantising; prefer more bits, such as --quantize q8_0"
	}
	return "tuning changed this model less than rounding does, so the check cannot tell the GGUF from its base model"
}

func (m model) isStop(token int) bool {
	return slices.ContainsFunc(m.Stops, func(stop stopToken) bool { return stop.ID == token })
}

// greedyAnswer asks for a token at a time, since llama-server fails an answer that is not valid UTF-8.
func greedyAnswer(ctx context.Context, s *server, m model, p prompt) (answer, error) {
	a := answer{Prompt: p.Tokens}
	for range answerLimit {
		best, err := s.likeliest(ctx, slices.Concat(a.Prompt, a.Tokens), 1)
		if err != nil {
			return a, err
		}
		if a.Tokens = append(a.Tokens, best[0].ID); m.isStop(best[0].ID) {
			break
		}
	}
	return a, nil
}

// paths are the answers along which log-probabilities are compared: the rows', or where they have none the file's own.
// own has the file's answers to the chats, which make up for short rows, and then to the rows.
func (m model) paths(own []answer) []answer {
	chats := len(own) - len(m.Rows)
	paths, positions := slices.Clone(own), 0
	for i, r := range m.Rows {
		if len(r.Answer) > 0 {
			paths[chats+i].Tokens = r.Answer
		}
		positions += min(len(paths[chats+i].Tokens), positionLimit)
	}
	if positions < leastPositions {
		return paths
	}
	return paths[chats:]
}

// measurement has a file's candidates along some answers, and their log-probabilities in order.
type measurement struct {
	paths    []answer
	logProbs []float64
}

func measureFile(ctx context.Context, program, file string, paths []answer) (measurement, error) {
	s, err := startServer(ctx, program, file, 1, contextTokens)
	if err != nil {
		return measurement{}, err
	}
	defer s.stop()
	return measure(ctx, s, paths)
}

func measure(ctx context.Context, s *server, paths []answer) (m measurement, err error) {
	for _, path := range paths {
		path.Tokens = path.Tokens[:min(len(path.Tokens), positionLimit)]
		path.Candidates = make([][]int, len(path.Tokens))
		for i := range path.Tokens {
			candidates, err := s.likeliest(ctx, slices.Concat(path.Prompt, path.Tokens[:i]), candidateCount)
			if err != nil {
				return m, err
			}
			for _, c := range candidates {
				path.Candidates[i], m.logProbs = append(path.Candidates[i], c.ID), append(m.logProbs, c.LogProb)
			}
		}
		m.paths = append(m.paths, path)
	}
	return m, nil
}

// fidelity takes the scores of the measurement's paths.
func (m measurement) fidelity(all []scores) Fidelity {
	var run, base []float64
	positions := 0
	for i, s := range all {
		run, base = append(run, s.Run...), append(base, s.Base...)
		positions += len(m.paths[i].Tokens)
	}
	return fidelityOf(positions, m.logProbs, run, base)
}

func (c *Check) weigh(answers []answer, all []scores) error {
	total := 0
	for i, s := range all {
		total += s.Agreeing
		c.Tokens += len(answers[i].Tokens)
		if s.Agreeing == len(answers[i].Tokens) {
			c.Same++
		}
	}
	if c.Agreement = float64(total) / float64(max(1, c.Tokens)); c.Agreement < leastAgreement {
		return fmt.Errorf(
			"llama.cpp does not answer as the run does: only %d of %d tokens agree; try more bits with --quantize",
			total,
			c.Tokens,
		)
	}
	return nil
}

// checkPrompts returns the prompts that the model is to answer: the chats that it takes, and then the rows.
func checkPrompts(ctx context.Context, s *server, m model) (prompts []prompt, err error) {
	for i, trial := range m.trials() {
		if trial.Text == "" {
			continue
		}
		request, err := json.Marshal(map[string]any{"messages": probeChats[i]})
		if err == nil {
			err = checkChat(ctx, s, m.BOS, chat{trial, request})
		}
		if err != nil {
			return nil, err
		}
		prompts = append(prompts, trial)
	}
	for _, c := range m.WithTools {
		if err := checkChat(ctx, s, m.BOS, c); err != nil && c.Text != "" {
			return nil, fmt.Errorf("with tools, %w\nllama.cpp keeps only a tool's name, description and parameters, "+
				"in that order, so the rows must write them so", err)
		}
	}
	for _, r := range m.Rows {
		if err := checkTokens(ctx, s, m.BOS, r.prompt); err != nil {
			return nil, err
		}
		prompts = append(prompts, r.prompt)
	}
	return prompts, nil
}

func checkChat(ctx context.Context, s *server, bos string, c chat) error {
	text, err := s.promptOf(ctx, c.Request)
	if err != nil {
		return err
	}
	if want := strings.TrimPrefix(c.Text, bos); text != want {
		return fmt.Errorf("llama.cpp's chat template writes %s where training has %s",
			excerpt(text, want), excerpt(want, text))
	}
	return checkTokens(ctx, s, bos, c.prompt)
}

func checkTokens(ctx context.Context, s *server, bos string, p prompt) error {
	tokens, err := s.tokens(ctx, strings.TrimPrefix(p.Text, bos))
	if err != nil || slices.Equal(tokens, p.Tokens) {
		return err
	}
	got, want := fmt.Sprint(tokens), fmt.Sprint(p.Tokens)
	return fmt.Errorf("llama.cpp's tokenizer gives the tokens %s where training has %s, for the prompt %.80q",
		excerpt(got, want), excerpt(want, got), p.Text)
}

// checkStops has llama.cpp write each stop token, since a few answers need not reach them all.
func checkStops(ctx context.Context, s *server, stops []stopToken, p prompt) (err error) {
	for _, stop := range stops {
		stopped, failure := s.stopsAt(ctx, p.Tokens, stop.ID)
		if failure == nil && !stopped {
			failure = fmt.Errorf("llama.cpp goes on after the stop token %s", stop.Text)
		}
		err = errors.Join(err, failure)
	}
	return err
}
