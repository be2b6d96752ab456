// Package evaluate asks models, on this machine or on their runs' cluster: for `tutti eval` and `tutti predict`.
package evaluate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"tutti.dev/tutti/internal/host/jsonfile"
	"tutti.dev/tutti/internal/host/openai"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/host/scratch"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target"
)

// lm-evaluation-harness installs sacrebleu too.
const harnessPackage = "lm_eval==0.4.13"

const latestReport = "report.json"

// Evaluator runs one `tutti eval` or `tutti predict`.
type Evaluator struct {
	Where locate.Locator
	// Progress receives the current phase, and Notice each warning.
	Progress, Notice func(string)
}

// Evaluate scores models and a base model, and keeps the report with each that is a run.
func (a Evaluator) Evaluate(ctx context.Context, o Options, names []string) (*run.Evaluation, error) {
	if err := a.check(&o, names); err != nil {
		return nil, err
	}
	for i, name := range names {
		if name == run.BaseModel || slices.Index(names, name) != i {
			return nil, target.UsageErrorf("%s is named twice, or as the base model is; give each model once", name)
		}
	}
	folder, err := scratch.Temp()
	if err != nil {
		return nil, err
	}
	defer folder.Remove()
	file := filepath.Join(folder.Path, latestReport)
	models, err := a.score(ctx, o, names, file)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	report := new(run.Evaluation)
	err = json.Unmarshal(text, report)
	// The kept report is about the run's model, and a checkpoint is not that.
	for _, m := range models {
		if m.kind == locate.KindRun && a.Where.Checkpoint == "" && err == nil {
			err = jsonfile.Save(filepath.Join(m.Answers, latestReport), json.RawMessage(text))
		}
	}
	return report, err
}

// score has the report written to file.
func (a Evaluator) score(ctx context.Context, o Options, names []string, file string) (models []candidate, err error) {
	auxiliary, err := a.beside(ctx, o, names...)
	if err != nil {
		return nil, err
	}
	if auxiliary == nil {
		if models, err = a.open(ctx, o, names); err != nil {
			return nil, err
		}
		a.noticeOtherBases(models)
		return models, a.ask(ctx, "evaluate", request{Options: o, Runs: models, Report: file}, func(run.Event) {})
	}
	for i, own := range auxiliary.Runs {
		m := candidate{Name: own.Name, Recipe: own.Recipe, kind: locate.KindRun}
		m.Answers, err = locate.EvaluationDir(auxiliary.Statuses[i])
		if err = cmp.Or(err, os.MkdirAll(m.Answers, 0o700)); err != nil {
			return nil, err
		}
		models = append(models, m)
	}
	a.noticeOtherBases(models)
	return models, askThere(ctx, auxiliary, "evaluate", o, filepath.Dir(file))
}

func (a Evaluator) noticeOtherBases(models []candidate) {
	baseOf := func(m candidate) string { return cmp.Or(m.Recipe.Model.Origin, m.Recipe.Model.Name) }
	lead := models[leadOf(models)]
	for _, m := range models {
		if m.kind == locate.KindRun && baseOf(m) != baseOf(lead) {
			a.Notice(m.Name + " has another base model; the one that is scored is that of " + lead.Name)
		}
	}
}

// check finds the mistakes that need no look at any model.
func (a Evaluator) check(o *Options, names []string) error {
	if err := o.validate(); err != nil {
		return target.UsageError{Err: err}
	}
	err := a.Where.CheckNames(names, *o.Folder,
		locate.KindRun, locate.KindFolder, locate.KindHub, locate.KindGGUF, locate.KindURL)
	if err != nil {
		return err
	}
	hasURL := false
	for _, name := range names {
		kind := locate.KindOf(name)
		if kind == locate.KindURL {
			hasURL = true
			if _, err := openai.Parse("a model's URL", name, KeyVariable); err != nil {
				return target.UsageError{Err: err}
			}
		}
		if len(o.Tasks) > 0 && (kind == locate.KindURL || kind == locate.KindGGUF) {
			return target.UsageErrorf("--task needs a model's weights in transformers, and %s is %s", name, kind)
		}
	}
	if o.ReuseAnswers && !hasURL {
		return target.UsageErrorf("--reuse-answers is for a URL; other models' answers are reused whenever they can be")
	}
	return nil
}

// Latest returns the last evaluation in which a run took part, or nil.
func Latest(status run.Status) (*run.Evaluation, error) {
	folder, err := locate.EvaluationDir(status)
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(folder, latestReport))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	report := new(run.Evaluation)
	return report, json.Unmarshal(text, report)
}

// Concerns are those of a run's model. A report that cannot be read leaves the closing comparison.
func Concerns(status run.Status) []run.Concern {
	if status.State != run.Succeeded {
		return nil
	}
	later, _ := Latest(status)
	return status.Concerns(later)
}

// Predict calls see with each row of o.Files, as a line of JSON that has the answer too.
func (a Evaluator) Predict(ctx context.Context, o Options, name string, see func(line string)) error {
	if err := a.check(&o, []string{name}); err != nil {
		return err
	}
	auxiliary, err := a.beside(ctx, o, name)
	if err != nil {
		return err
	} else if auxiliary != nil {
		return predictThere(ctx, auxiliary, o, see)
	}
	models, err := a.open(ctx, o, []string{name})
	if err != nil {
		return err
	}
	if o.Base && models[0].NoBase {
		return locate.NoBase(name)
	}
	return a.ask(ctx, "predict", request{Options: o, Runs: models}, func(e run.Event) {
		if e.Kind == run.EventText {
			see(e.Message)
		}
	})
}

type request struct {
	Options
	Runs []candidate `json:"runs"`
	// Lead is the position of the one among them that decides the rows and the metrics.
	Lead int `json:"lead"`
	// Report is the file that the command writes.
	Report string `json:"report"`
}

func (a Evaluator) ask(ctx context.Context, command string, r request, see func(run.Event)) error {
	r.Lead = leadOf(r.Runs)
	more := slices.Concat(r.Runs[r.Lead].Recipe.Objective.Packages(), r.packages())
	if r.Runs[r.Lead].Recipe.Data.Images && !slices.Contains(more, recipe.ImagePackage) {
		more = append(more, recipe.ImagePackage)
	}
	python, err := a.interpreters().Trainer(ctx, more...)
	if err != nil {
		return err
	}
	if len(r.Tasks) > 0 && !pyenv.Has(ctx, python, "lm_eval") {
		return target.UsageErrorf("--task: %s lacks %s; install it, or unset that", pyenv.EnvPython, harnessPackage)
	}
	for _, m := range r.Runs {
		if m.kind != locate.KindGGUF {
			continue
		}
		a.Progress("Loading " + m.Name + " into llama.cpp")
		stop, err := m.Endpoint.start(ctx, a.interpreters())
		if err != nil {
			return explainInterruption(ctx, r.Runs, err)
		}
		defer stop()
	}
	err = pycmd.Run(ctx, python, command, r, a.Notice, func(e run.Event) {
		if e.Kind == run.EventPhase {
			a.Progress(e.Message)
		}
		see(e)
	})
	return explainInterruption(ctx, r.Runs, err)
}

func (a Evaluator) interpreters() pyenv.Interpreters {
	return pyenv.Interpreters{Log: a.Where.Reporter.Log()}
}

func explainInterruption(ctx context.Context, models []candidate, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	command := "the same command"
	if slices.ContainsFunc(models, func(m candidate) bool { return m.kind == locate.KindURL }) {
		command += " with --reuse-answers"
	}
	return errors.New("interrupted; the answers so far are kept, and " + command + " goes on from them")
}
