package evaluate

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/openai"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/runs/locate"
)

// Judge is the metric that asks another model.
const Judge = "judge"

// Options are the flags of `tutti eval` and `tutti predict`. Zero values leave the choice to the data.
type Options struct {
	Files      []string `json:"files"`
	Metrics    []string `json:"metrics"`
	Tasks      []string `json:"tasks"`
	Rows       int      `json:"rows"`
	MaxTokens  int      `json:"max_tokens"`
	JudgeURL   string   `json:"judge_url"`
	JudgeModel string   `json:"judge_model"`
	// Required are built-in metrics that are taken too, if Metrics or the data do not bring them.
	Required []string `json:"required,omitempty"`
	// Base makes Predict ask the base model.
	Base bool `json:"base"`
	// ReuseAnswers is the user's word that a URL has the model that gave the kept answers, which tutti cannot see.
	ReuseAnswers bool                `json:"reuse_answers"`
	Folder       *locate.FolderFlags `json:"-"`
	// Here fetches a cluster's run to this machine. Otherwise a job asks it there, on Nodes or as many as it had.
	Here  bool `json:"-"`
	Nodes int  `json:"-"`
}

func (o *Options) asksHeldOutRows() bool {
	return len(o.Files) == 0 && (len(o.Tasks) == 0 || len(o.Metrics)+len(o.Required) > 0)
}

// validate validates the flags, as far as that needs no Python.
func (o *Options) validate() error {
	if o.Rows < 0 || o.MaxTokens < 0 || o.Nodes < 0 {
		return errors.New("--rows, --nodes and --max-tokens must not be negative")
	}
	if o.JudgeURL != "" && !slices.Contains(o.Metrics, Judge) {
		o.Metrics = append(slices.Clip(o.Metrics), Judge)
	}
	var problems []error
	for _, file := range o.Files {
		problems = append(problems, checkFile(file))
	}
	for _, task := range o.Tasks {
		if fileOfTask(task) != "" {
			problems = append(problems, checkFile(task))
		}
	}
	for i, metric := range o.Metrics {
		if slices.Index(o.Metrics, metric) != i {
			return fmt.Errorf("--metric %s is given twice", metric)
		}
		problems = append(problems, o.checkMetric(metric))
	}
	return errors.Join(problems...)
}

// packages lists what the metrics and tasks need beyond the trainer's own.
func (o *Options) packages() (packages []string) {
	if slices.ContainsFunc(o.Files, recipe.NamesImages) {
		packages = []string{recipe.ImagePackage}
	}
	if len(o.Tasks) > 0 {
		return append(packages, harnessPackage)
	} else if slices.Contains(slices.Concat(o.Metrics, o.Required), "chrf") {
		return append(packages, recipe.ChrfPackage)
	}
	return packages
}

// fileOfTask returns a task's path, or "" for a task that is built into lm-evaluation-harness.
func fileOfTask(task string) string {
	if ending := filepath.Ext(task); ending == ".yaml" || ending == ".yml" {
		return task
	}
	return ""
}

// fileOfMetric is "" unless the name is FILE.py:FUNCTION.
func fileOfMetric(name string) string {
	function, _ := recipe.ParseFunction(name)
	return function.File
}

func checkFile(path string) error {
	switch info, err := os.Stat(path); {
	case strings.Contains(path, "://"):
		return errors.New("name a file of this machine, and not a URI; `tutti stage` copies one here")
	case err != nil:
		return fmt.Errorf("%s: no such file%s", path, document.SuggestFile(path))
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file; name the files in it", path)
	}
	return nil
}

func (o *Options) checkMetric(name string) error {
	known := append(slices.Clone(recipe.Metrics), Judge)
	switch {
	case name == Judge:
		return o.checkJudge()
	case slices.Contains(known, name):
		return nil
	case fileOfMetric(name) != "":
		return checkFile(fileOfMetric(name))
	}
	return fmt.Errorf("--metric %q is not one of %s%s", name, strings.Join(known, ", "),
		cmp.Or(document.Suggest(name, known), ", or FILE.py:FUNCTION"))
}

func (o *Options) checkJudge() error {
	if o.JudgeURL == "" || o.JudgeModel == "" {
		return errors.New("a judge needs --judge, as in http://127.0.0.1:8000/v1, and --judge-model")
	}
	_, err := openai.Parse("--judge", o.JudgeURL, judgeKey)
	return err
}
