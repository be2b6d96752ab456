// Package export turns a run's model into the files that `tutti export` writes and `tutti push` sends.
package export

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/model/evaluate"
	"tutti.dev/tutti/internal/model/gguf"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/provenance"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/runs/pycmd"
)

// The values of --format.
const (
	Safetensors = "safetensors"
	GGUF        = "gguf"
)

// Form is the export format. The zero Form is the run's result as it is.
type Form struct {
	Merge            bool
	Format, Quantize string
	NoCheck          bool
	// UnquantizedBase merges a QLoRA adapter into weights that it has not trained on.
	UnquantizedBase bool
}

// Check finds the mistakes in the flags.
func (f Form) Check() error {
	switch {
	case f.Format != "" && f.Format != Safetensors && f.Format != GGUF:
		return fmt.Errorf("--format %s: expected %s or %s", f.Format, Safetensors, GGUF)
	case f.Format != GGUF && (f.Quantize != "" || f.NoCheck):
		return errors.New("--quantize and --no-check need --format gguf")
	case f.UnquantizedBase && !f.Merge && f.Format != GGUF:
		return errors.New("--unquantized-base needs --merge or --format gguf")
	}
	return gguf.CheckType(f.Quantize)
}

// Model is a run's finished model, on this machine.
type Model struct {
	name    string
	trained *recipe.Recipe
	status  run.Status
	where   locate.Locator
	// images says that it trained on some.
	images bool
}

// Open fetches the model if it is elsewhere.
func Open(ctx context.Context, where locate.Locator, name string) (*Model, error) {
	r, err := where.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	trained, err := where.ModelOf(ctx, name, r, true)
	if err != nil {
		return nil, err
	}
	status, err := r.Status(ctx)
	if err != nil {
		return nil, err
	}
	events, err := r.NotableEvents(ctx)
	return &Model{name, trained, status, where, run.DataOf(events).Images > 0}, err
}

// Fill writes the model into an empty folder. With link, weights that stay as they are are linked and not copied.
// The report is nil for anything but a GGUF.
func (m *Model) Fill(ctx context.Context, draft string, form Form, link bool) (*gguf.Report, error) {
	report, err := m.writeWeights(ctx, draft, form, link)
	if err == nil {
		err = m.writeRecord(draft, form, report)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, errors.New("interrupted; nothing was written")
	case errors.Is(err, syscall.ENOSPC):
		return nil,
			fmt.Errorf("the disk is full, and nothing was written; make room, or choose a folder on another: %w", err)
	}
	return report, err
}

func (m *Model) writeWeights(ctx context.Context, draft string, form Form, link bool) (*gguf.Report, error) {
	reporter, folder := m.where.Reporter, m.trained.Output.ModelDir
	if form.UnquantizedBase && m.trained.Model.Bits == 0 {
		reporter.Notice("--unquantized-base: the run did not quantise its base")
	}
	switch {
	case form.Format == GGUF:
		// The rows of a run elsewhere might take hours to fetch.
		hasRows := !locate.IsRemote(m.status) && backend.Of(m.trained).Capabilities().Rows
		return gguf.Export{
			Name:            m.name,
			Recipe:          m.trained,
			Type:            form.Quantize,
			NoCheck:         form.NoCheck,
			UnquantizedBase: form.UnquantizedBase,
			Images:          m.images,
			HasRows:         hasRows,
			Reporter:        reporter,
		}.Into(ctx, draft)
	case form.Merge && m.trained.Lora != nil:
		request := map[string]any{"recipe": m.trained, "model_dir": folder, "to": draft}
		request["unquantised_base"] = form.UnquantizedBase
		return nil, pycmd.Call(ctx, reporter, "merge", request)
	case form.Merge:
		reporter.Notice("--merge: the run trained all weights, so there is no adapter to merge")
	}
	if link {
		return nil, resultdir.Link(folder, draft)
	}
	return nil, resultdir.Copy(folder, draft)
}

// writeRecord adds to the run's record what has happened to the model since.
func (m *Model) writeRecord(draft string, form Form, report *gguf.Report) error {
	if err := provenance.CopyInto(draft, m.trained.Output.ModelDir); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(draft, provenance.SpareCardFile)); err != nil {
		return err
	}
	scores, err := m.laterScores()
	if err == nil && scores != nil {
		err = provenance.AddEvaluation(draft, m.name, scores)
	}
	if err == nil && m.where.Checkpoint == "" {
		err = provenance.SetConcerns(draft, m.status.Concerns(scores))
	}
	switch {
	case err != nil:
		return err
	case report != nil:
		return m.addExport(draft, form, map[string]any{"format": GGUF, "gguf": report}, ggufSection(report))
	case form.Merge && m.trained.Lora != nil:
		const section = "## This copy\n\nThe adapter has been merged into the base model's weights.\n"
		return m.addExport(draft, form, map[string]any{"format": "merged"}, section)
	}
	return nil
}

// addExport also says which weights a QLoRA adapter was merged into.
func (m *Model) addExport(draft string, form Form, export map[string]any, section string) error {
	switch bits := m.trained.Model.Bits; {
	case bits > 0 && form.UnquantizedBase:
		export["base"] = "unquantized"
		section += fmt.Sprintf("\nThe base's weights are the original ones, and not the %d-bit ones that the adapter "+
			"trained on. So the scores above are not this copy's.\n", bits)
	case bits > 0:
		export["base"] = "dequantized"
		section += fmt.Sprintf(
			"\nThe base's weights are the %d-bit ones that the adapter trained on, expanded again.\n", bits)
	}
	return provenance.Add(draft, "export", export, section)
}

// laterScores are those of the last `tutti eval`, which is about the run's model and no checkpoint.
func (m *Model) laterScores() (*run.Evaluation, error) {
	if m.where.Checkpoint != "" {
		return nil, nil
	}
	return evaluate.Latest(m.status)
}

func ggufSection(report *gguf.Report) string {
	section := fmt.Sprintf("## This copy\n\n`%s` is the whole model as a GGUF of type %s. ", report.File, report.Type)
	if report.Projector != "" {
		section += fmt.Sprintf("For images, give llama.cpp `%s` too. ", report.ImageFlags())
	}
	if report.Modelfile {
		section += "`ollama create NAME -f Modelfile` adds it to Ollama. "
	}
	if report.Check == nil {
		return section + "It has not been checked.\n"
	}
	return section + "llama.cpp ran it as it was exported:\n\n- " + strings.Join(report.Check.Lines(), ".\n- ") + ".\n"
}
