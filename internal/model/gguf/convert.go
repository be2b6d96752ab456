package gguf

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
)

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// prompt is as transformers makes it. It is empty for a chat that the template refuses.
type prompt struct {
	Text   string `json:"text"`
	Tokens []int  `json:"tokens"`
}

// chat is a request in OpenAI's form, and its prompt.
type chat struct {
	prompt
	// Request keeps the order of a tool's keys, which the prompt has too.
	Request json.RawMessage `json:"request"`
}

// row is a training row's prompt, and the start of its answer.
type row struct {
	prompt
	Answer []int `json:"answer"`
}

type stopToken struct {
	ID   int    `json:"id"`
	Text string `json:"text"`
}

// model is what trainer/tutti_trainer/commands/gguf.py says of the run's model.
type model struct {
	// Architecture is llama.cpp's name for it.
	Architecture string `json:"architecture"`
	// BOS is the first token, if llama.cpp adds it by itself.
	BOS      string             `json:"bos"`
	Stops    []stopToken        `json:"stops"`
	Sampling map[string]float64 `json:"sampling"`
	// Chats has the prompts of frameChats, and then those of probeChats.
	Chats []prompt `json:"chats"`
	// WithTools is empty unless the training rows have tools.
	WithTools []chat `json:"with_tools"`
	Rows      []row  `json:"rows"`
	// Images is empty unless a projector has been written and is to be checked.
	Images []imageQuestion `json:"images"`
	// ImageTokens is as in Report.
	ImageTokens *[2]int `json:"image_tokens"`
}

func (m model) trials() []prompt { return m.Chats[len(frameChats):] }

// converter is the Python process that has written the file, and waits for answers to judge.
type converter struct {
	*pycmd.Process
	model model
}

func (e Export) convert(ctx context.Context, scratch, file, kind, projector string) (*converter, error) {
	interpreters := pyenv.Interpreters{Log: e.Reporter.Log()}
	var packages []string
	if projector != "" {
		packages = []string{recipe.ImagePackage}
	}
	python, err := interpreters.Trainer(ctx, packages...)
	if err != nil {
		return nil, err
	}
	path, err := ConverterPath(ctx, interpreters, python)
	if err != nil {
		return nil, err
	}
	request := map[string]any{
		"recipe": e.Recipe, "scratch": scratch, "file": file, "type": kind, "name": e.Name,
		"chats": slices.Concat(frameChats, probeChats), "rows": !e.NoCheck && e.HasRows,
		"unquantised_base": e.UnquantizedBase, "check": !e.NoCheck,
		"projector": projector, "projector_type": projectorType(e.Type),
	}
	path = append(path, filepath.SplitList(os.Getenv("PYTHONPATH"))...)
	process, err := pycmd.Start(ctx, python, "gguf", request, e.Reporter.Notice,
		"PYTHONPATH="+strings.Join(path, string(filepath.ListSeparator)))
	if err != nil {
		return nil, err
	}
	c := &converter{Process: process}
	if err := c.await(
		run.EventReady,
		&c.model,
		func(phase string) { fmt.Fprintln(e.Reporter.Log(), phase) },
	); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// await decodes the message of the next event of a kind.
func (c *converter) await(kind string, into any, progress func(string)) error {
	var text string
	err := c.Until(kind, func(e run.Event) {
		if text = e.Message; e.Kind == run.EventPhase {
			progress(text)
		}
	})
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), into)
}

// answer is a prompt's continuation, by llama.cpp or from a training row.
type answer struct {
	Prompt []int `json:"prompt"`
	Tokens []int `json:"tokens"`
	// Candidates has, for each position from the first, the tokens whose log-probabilities are wanted.
	Candidates [][]int `json:"candidates"`
	// ImageQuestion stands in for Prompt: its place among the model's Images.
	ImageQuestion *int `json:"image_question,omitempty"`
}

// scores are what transformers says of an answer.
type scores struct {
	// Agreeing counts the tokens that the run's model would have chosen too.
	Agreeing int `json:"agreeing"`
	// Run and Base have the log-probabilities of the candidates, in order. Base is nil if that model is not at hand.
	Run  []float64 `json:"run"`
	Base []float64 `json:"base"`
}

// score can be called once.
func (c *converter) score(answers []answer) (all []scores, err error) {
	if err := json.NewEncoder(c.Input).Encode(answers); err != nil {
		return nil, err
	}
	err = c.await(run.EventAnswer, &all, func(string) {})
	return all, err
}
