// Package evaluate asks runs' models, on this machine or on their cluster: for `tutti eval` and `tutti predict`.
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
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/host/scratch"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target"
)

// lm-evaluation-harness installs sacrebleu too.
const harnessPackage = "lm_eval==0.4.13"

const latestReport = "report.json"

// trained is a run as the trainer's commands take it (trainer/tutti_trainer/evaluation/candidates.py).
type trained struct {
	Name   string         `json:"name"`
	Recipe *recipe.Recipe `json:"recipe"`
	Data   run.DataReport `json:"data"`
	// Answers is the folder that caches the model's answers.
	Answers string `json:"answers"`
}

// Evaluator runs one `tutti eval` or `tutti predict`.
type Evaluator struct {
	Where locate.Locator
	// Progress receives the current phase, and Notice each warning.
	Progress, Notice func(string)
}

// Evaluate scores runs and their base model, and keeps the report with each run.
func (a Evaluator) Evaluate(ctx context.Context, o Options, names []string) (*run.Evaluation, error) {
	if err := o.validate(); err != nil {
		return nil, target.UsageError{Err: err}
	}
	for i, name := range names {
		if name == run.BaseModel || slices.Index(names, name) != i {
			return nil, target.UsageErrorf("%s is named twice, or as the base model is; give each run once", name)
		}
	}
	folder, err := scratch.Temp()
	if err != nil {
		return nil, err
	}
	defer folder.Remove()
	file := filepath.Join(folder.Path, latestReport)
	auxiliary, err := a.beside(ctx, o, names...)
	if err != nil {
		return nil, err
	}
	runs, err := a.candidates(ctx, o, names, auxiliary)
	if err != nil {
		return nil, err
	}
	if auxiliary != nil {
		err = askThere(ctx, auxiliary, "evaluate", o, folder.Path)
	} else {
		err = a.ask(ctx, "evaluate", request{o, runs, file}, func(run.Event) {})
	}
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
	for _, t := range runs {
		if a.Where.Checkpoint == "" && err == nil {
			err = jsonfile.Save(filepath.Join(t.Answers, latestReport), json.RawMessage(text))
		}
	}
	return report, err
}

// candidates fetches the runs, unless an auxiliary job will ask them where they are.
func (a Evaluator) candidates(
	ctx context.Context,
	o Options,
	names []string,
	auxiliary *locate.Auxiliary,
) (runs []trained, err error) {
	for i, name := range names {
		t := trained{Name: name}
		if auxiliary != nil {
			t.Recipe = auxiliary.Runs[i].Recipe
			t.Answers, err = locate.EvaluationDir(auxiliary.Statuses[i])
			err = cmp.Or(err, os.MkdirAll(t.Answers, 0o700))
		} else {
			t, err = a.open(ctx, name, o.asksHeldOutRows())
		}
		if err != nil {
			return nil, err
		}
		if i > 0 && baseOf(t) != baseOf(runs[0]) {
			a.Notice(name + " has another base model; the one that is scored is that of " + names[0])
		}
		runs = append(runs, t)
	}
	return runs, nil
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

// Predict calls see with each row of o.Files, as a line of JSON that has the answer too.
func (a Evaluator) Predict(ctx context.Context, o Options, name string, see func(line string)) error {
	if err := o.validate(); err != nil {
		return target.UsageError{Err: err}
	}
	auxiliary, err := a.beside(ctx, o, name)
	if err != nil {
		return err
	} else if auxiliary != nil {
		return predictThere(ctx, auxiliary, o, see)
	}
	t, err := a.open(ctx, name, false)
	if err != nil {
		return err
	}
	return a.ask(ctx, "predict", request{Options: o, Runs: []trained{t}}, func(e run.Event) {
		if e.Kind == run.EventText {
			see(e.Message)
		}
	})
}

func baseOf(t trained) string { return cmp.Or(t.Recipe.Model.Origin, t.Recipe.Model.Name) }

func (a Evaluator) open(ctx context.Context, name string, needsData bool) (t trained, err error) {
	r, err := a.Where.Open(ctx, name)
	if err != nil {
		return t, err
	}
	status, err := r.Status(ctx)
	if err != nil {
		return t, err
	}
	if needsData && locate.IsRemote(status) {
		return t, target.UsageErrorf(
			"the held-out rows of %s are on its cluster; name rows on this machine with --data FILE",
			name,
		)
	}
	t.Name = name
	if t.Recipe, err = a.Where.ModelOf(ctx, name, r, true); err != nil {
		return t, err
	}
	if err := refuseUnknownPrompts(name, t.Recipe); err != nil {
		return t, err
	}
	news, err := r.News(ctx)
	if err != nil {
		return t, err
	}
	t.Data = run.DataOf(news)
	t.Answers, err = locate.EvaluationDir(status)
	return t, err
}

func refuseUnknownPrompts(name string, r *recipe.Recipe) error {
	trainer := backend.Of(r)
	if trainer.Capabilities().Rows {
		return nil
	}
	return target.UsageErrorf(
		"%s trained %s, so tutti cannot prompt it as in training; ask it through `tutti serve`", trainer.Name(), name)
}

type request struct {
	Options
	Runs []trained `json:"runs"`
	// Report is the file that the command writes.
	Report string `json:"report"`
}

func (a Evaluator) ask(ctx context.Context, command string, r request, see func(run.Event)) error {
	more := slices.Concat(r.Runs[0].Recipe.Objective.Packages(), r.packages())
	python, err := pyenv.Interpreters{Log: a.Where.Reporter.Log()}.Trainer(ctx, more...)
	if err != nil {
		return err
	}
	if len(r.Tasks) > 0 && !pyenv.Has(ctx, python, "lm_eval") {
		return target.UsageErrorf("--task: %s lacks %s; install it, or unset that", pyenv.EnvPython, harnessPackage)
	}
	err = pycmd.Run(ctx, python, command, r, a.Notice, func(e run.Event) {
		if e.Kind == run.EventPhase {
			a.Progress(e.Message)
		}
		see(e)
	})
	return explainInterruption(ctx, err)
}

func explainInterruption(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; the answers so far are kept, and the same command goes on from them")
	}
	return err
}
