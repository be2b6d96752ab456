package evaluate

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/scratch"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/spec"
)

const judgeKey = "TUTTI_JUDGE_API_KEY"

// beside returns the job that asks runs on their cluster, or nil if they are to be asked on this machine.
func (a Evaluator) beside(ctx context.Context, o Options, names ...string) (auxiliary *locate.Auxiliary, err error) {
	if !o.Here && !slices.ContainsFunc(names, func(name string) bool { return locate.KindOf(name) != locate.KindRun }) {
		auxiliary, err = a.Where.Beside(ctx, names...)
	}
	// A job has one image, and LLaMA-Factory's runs are asked with its environment and with tutti's.
	if auxiliary != nil && slices.ContainsFunc(auxiliary.Runs, func(r spec.AuxiliaryRun) bool {
		return !backend.Of(r.Recipe).Capabilities().Rows
	}) {
		auxiliary = nil
	}
	if auxiliary == nil && err == nil && o.Nodes > 0 {
		err = target.UsageErrorf("--nodes is for a job on the run's cluster, and this runs on this machine")
	}
	return auxiliary, locate.ExplainUnknown(err)
}

// askThere leaves the command's result in dir.
func askThere(ctx context.Context, auxiliary *locate.Auxiliary, command string, o Options, dir string) error {
	auxiliary.Command, auxiliary.Reads = command, o.Files
	auxiliary.Options = func(place func(string) string) any { return o.placed(place) }
	auxiliary.Placement.Nodes = cmp.Or(o.Nodes, auxiliary.Placement.Nodes)
	auxiliary.Placement.Packages = slices.Concat(auxiliary.Placement.Packages, o.packages())
	if o.JudgeURL != "" {
		auxiliary.Secrets = []string{judgeKey}
	}
	if command == "evaluate" {
		auxiliary.Secrets = append(auxiliary.Secrets, auxiliary.Runs[0].Recipe.Objective.Secrets()...)
	}
	if len(o.Tasks) > 0 {
		auxiliary.Secrets = append(auxiliary.Secrets, outbound.HubToken)
	}
	return explainInterruption(ctx, nil, auxiliary.Run(ctx, dir))
}

func predictThere(ctx context.Context, auxiliary *locate.Auxiliary, o Options, see func(line string)) error {
	folder, err := scratch.Temp()
	if err != nil {
		return err
	}
	defer folder.Remove()
	if err := askThere(ctx, auxiliary, "predict", o, folder.Path); err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(folder.Path, "predictions.jsonl"))
	for line := range strings.Lines(string(text)) {
		see(strings.TrimSuffix(line, "\n"))
	}
	return err
}

// placed returns the options with each local path replaced by the file's path in the job.
func (o Options) placed(place func(file string) string) Options {
	each := func(names []string, fileOf func(name string) string) (placed []string) {
		for _, name := range names {
			if file := fileOf(name); file != "" {
				absolute, _ := filepath.Abs(file)
				name = place(absolute) + strings.TrimPrefix(name, file)
			}
			placed = append(placed, name)
		}
		return placed
	}
	o.Files = each(o.Files, func(name string) string { return name })
	o.Metrics, o.Tasks = each(o.Metrics, fileOfMetric), each(o.Tasks, fileOfTask)
	return o
}
