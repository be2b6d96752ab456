package spec

import (
	"cmp"
	"context"
	"path"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/outbound"
)

// Auxiliary is a command of the trainer that runs on a cluster beside runs, and sees their files as they did
// (trainer/tutti_trainer/commands/auxiliary.py).
type Auxiliary struct {
	Command string
	Runs    []AuxiliaryRun
	// Options returns the command's own settings. place gives the ranks' path for a file of this machine.
	Options func(place func(file string) string) any
	// Secrets names variables of this machine that Kubernetes pods get too.
	Secrets []string
}

// AuxiliaryRun is a run whose recipe has the paths of its ranks.
type AuxiliaryRun struct {
	Name   string         `json:"name"`
	Recipe *recipe.Recipe `json:"recipe"`
	Data   run.DataReport `json:"data"`
	// Steps, if there are any, make the first of them that has a checkpoint the run's model.
	Steps []int `json:"steps,omitempty"`
	// ModelDigest and Checkpoints tell the run's own from what another run has left at their paths.
	ModelDigest *string        `json:"model_digest,omitempty"`
	Checkpoints map[int]string `json:"checkpoints,omitempty"`
}

// Job returns the job.Job that runs the command.
func (e *Auxiliary) Job(ctx context.Context, name string, placement recipe.Placement, layout Layout) (*job.Job, error) {
	var failed error
	request := map[string]any{"command": e.Command, "runs": e.Runs}
	if e.Options != nil {
		request["options"] = e.Options(func(file string) string {
			var err error
			if path.Ext(file) == ".py" {
				err = layout.placeCode(ctx, &file)
			} else {
				file, err = layout.uploadInput(ctx, e.Runs[0].Recipe, file, outbound.Opaque, recipe.NamesImages(file))
			}
			failed = cmp.Or(failed, err)
			return file
		})
	}
	if failed != nil {
		return nil, failed
	}
	return job.ForAuxiliary(name, request, placement)
}
