package check

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"tutti.dev/tutti/internal/check/lint"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/host/scratch"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// question is for the trainer's model of memory, in tutti_trainer/planning/report.py.
type question struct {
	Recipe *recipe.Recipe `json:"recipe"`
	// Configs go by the models' names. Without the text of the recipe's own, only the layout's degrees are checked.
	Configs  map[string]config `json:"configs"`
	Hardware hardware          `json:"hardware"`
	Rows     rows              `json:"rows"`
	// EnableLora is the dialect's setting for that, which a suggestion may need.
	EnableLora string `json:"enable_lora"`
}

// config is a model's config.json, or why it has not been read.
type config struct {
	Text  string `json:"text"`
	Error string `json:"error"`
}

// rows is zero where the data has not been read.
type rows struct {
	Count         int    `json:"count"`
	Tokens        int    `json:"tokens"`
	TrainedTokens int    `json:"trained_tokens"`
	Longest       int    `json:"longest"`
	Objective     string `json:"objective"`
}

type answer struct {
	// Unread names other models that the run holds. The question is to be asked again with their configs.
	Unread []string `json:"unread"`
	// Refusal says why the layout that the recipe names cannot work.
	Refusal  string         `json:"refusal"`
	Memory   *Memory        `json:"memory"`
	Layout   *Layout        `json:"layout"`
	Hours    *Hours         `json:"hours"`
	Findings []lint.Finding `json:"findings"`
	// Fits is for the device's memory, or where that is not known for a usual card's. FitsShortRows is too.
	Fits          bool `json:"fits"`
	FitsShortRows bool `json:"fits_short_rows"`
}

// startPlanner exits with 3 in a Python that is too old.
const startPlanner = `import sys
if sys.version_info < (3, 11): sys.exit(3)
sys.path.insert(0, sys.argv[1])
from tutti_trainer.planning import report
report.main()`

func (q question) ask(ctx context.Context) (a answer, err error) {
	request, err := json.Marshal(q)
	if err != nil {
		return a, err
	}
	folder, err := scratch.Temp()
	if err != nil {
		return a, err
	}
	defer folder.Remove()
	if err := trainer.WritePlanning(folder.Path); err != nil {
		return a, err
	}
	for _, python := range pyenv.Installed() {
		// It reads no variables and no site packages, and writes no bytecode.
		cmd := exec.CommandContext(ctx, python, "-I", "-S", "-B", "-c", startPlanner, folder.Path)
		cmd.Stdin = bytes.NewReader(request)
		printed, err := cmd.Output()
		if err == nil {
			return a, json.Unmarshal(printed, &a)
		}
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && bytes.Contains(exit.Stderr, []byte("Traceback")) {
			lines := strings.Split(strings.TrimSpace(string(exit.Stderr)), "\n")
			return a, fmt.Errorf("it failed with %s", lines[len(lines)-1])
		}
	}
	return a, errors.Join(ctx.Err(), errors.New("it needs Python 3.11 or later; `tutti env` installs one"))
}
