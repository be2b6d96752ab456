package evaluate

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/target"
)

// candidate is a model as the trainer's commands take it (trainer/tutti_trainer/evaluation/candidates.py).
// A job on a cluster gets only the first four fields, so the others' zero values describe a run.
type candidate struct {
	Name   string         `json:"name"`
	Recipe *recipe.Recipe `json:"recipe"`
	Data   run.DataReport `json:"data"`
	// Answers is the folder that caches the model's answers.
	Answers string `json:"answers"`

	// NoRecord says that tutti does not know how the model was trained. It then reads rows as the lead does.
	NoRecord bool `json:"no_record,omitempty"`
	// NoRows says that the rows which its training held out cannot be found.
	NoRows bool `json:"no_rows,omitempty"`
	NoBase bool `json:"no_base,omitempty"`
	// Endpoint answers in place of weights.
	Endpoint *endpoint `json:"endpoint,omitempty"`
	// BackendPython is the interpreter of the other program that trained the model, and so makes its prompts.
	BackendPython string `json:"backend_python,omitempty"`

	kind locate.Kind
}

// leadOf is the position of the model that decides the rows and the metrics: the one of which most is known.
func leadOf(models []candidate) int {
	for _, knows := range []func(candidate) bool{
		func(m candidate) bool { return m.kind == locate.KindRun && !m.NoRecord },
		func(m candidate) bool { return !m.NoRows }, func(m candidate) bool { return !m.NoRecord },
	} {
		if at := slices.IndexFunc(models, knows); at >= 0 {
			return at
		}
	}
	return 0
}

// open brings the models to this machine. The Hub's come last, so that a mistake in another name costs no download.
func (a Evaluator) open(ctx context.Context, o Options, names []string) (models []candidate, err error) {
	models = make([]candidate, len(names))
	keys := new(keyVariables)
	for _, fromHub := range []bool{false, true} {
		for i, name := range names {
			if kind := locate.KindOf(name); fromHub == (kind == locate.KindHub) {
				if models[i], err = a.openOne(ctx, o, name, kind, keys); err != nil {
					return nil, err
				}
			}
		}
	}
	lead := models[leadOf(models)]
	if lead.NoRows && o.asksHeldOutRows() {
		return nil, target.UsageErrorf(
			"tutti finds no held-out rows for %s; name rows with --data FILE, or also name a run", lead.Name)
	}
	// Beside a run, other models' answers go when the run is deleted.
	home, err := machine.Home()
	answers := cmp.Or(lead.Answers, filepath.Join(home, "answers"))
	for i := range models {
		m := &models[i]
		m.Answers = cmp.Or(m.Answers, answers)
		if m.NoRecord {
			readRowsAs(m.Recipe, lead.Recipe)
			m.Data = lead.Data
		}
		if trainer := backend.Of(m.Recipe); !trainer.Capabilities().Rows && err == nil {
			m.BackendPython, err = trainer.Python(ctx, a.interpreters())
		}
	}
	return models, err
}

// readRowsAs gives a model the lead's questions and system prompt. It keeps its own tokenizer and chat template.
func readRowsAs(r, lead *recipe.Recipe) {
	r.Model.SystemPrompt, r.Model.ChatTemplateKwargs = lead.Model.SystemPrompt, lead.Model.ChatTemplateKwargs
	if backend.Of(lead).Capabilities().Rows {
		r.Data, r.Objective = lead.Data, lead.Objective
	}
	r.Data.PromptsAsServed = true
}

func (a Evaluator) openOne(
	ctx context.Context, o Options, name string, kind locate.Kind, keys *keyVariables,
) (m candidate, err error) {
	m = candidate{Name: name, kind: kind}
	described := &locate.Described{Recipe: recipe.Defaults()}
	switch kind {
	case locate.KindRun:
		err = a.openRun(ctx, &m, o)
		return m, err
	case locate.KindURL:
		m.Endpoint, err = endpointAt(name, keys)
	case locate.KindGGUF:
		m.Endpoint = new(endpoint)
		if m.Endpoint.file, described, err = locate.GGUF(name); err == nil {
			m.Endpoint.imageTokens = described.ImageTokens
		}
	default:
		described, err = a.Where.Folder(ctx, name, *o.Folder)
	}
	if err != nil {
		return m, err
	}
	m.describe(described)
	if f := m.Recipe.UntrustedPreprocess; f != nil {
		a.Notice(name + " trained on rows that " + f.String() + " made, which is not run here, so give rows as it " +
			"makes them; for a folder, --trust-remote-code runs it if this machine has the file")
	}
	if m.Recipe.UntrustedToolset != nil {
		a.Notice(name + " trained with tools, which a record alone does not get to run, so it is asked without them; " +
			"name its run instead")
	}
	return m, nil
}

func (m *candidate) describe(d *locate.Described) {
	m.Recipe, m.Data = d.Recipe, d.Data
	m.NoRecord, m.NoRows, m.NoBase = !d.Recorded, !d.HasRows, !d.HasBase
}

func (a Evaluator) openRun(ctx context.Context, m *candidate, o Options) error {
	r, err := a.Where.Open(ctx, m.Name)
	if err != nil {
		return locate.ExplainUnknown(err)
	}
	status, err := r.Status(ctx)
	if err != nil {
		return err
	}
	if m.Answers, err = locate.EvaluationDir(status); err != nil {
		return err
	}
	if locate.HasReportedModel(status) {
		described, err := a.Where.Reported(ctx, m.Name, r, *o.Folder)
		if err == nil {
			m.describe(described)
		}
		return err
	}
	if o.asksHeldOutRows() && locate.IsRemote(status) {
		return target.UsageErrorf(
			"the held-out rows of %s are on its cluster; name rows on this machine with --data FILE", m.Name)
	}
	if m.Recipe, err = a.Where.ModelOf(ctx, m.Name, r, true); err != nil {
		return err
	}
	notable, err := r.NotableEvents(ctx)
	if err != nil {
		return err
	}
	m.Data = run.DataOf(notable)
	return nil
}
