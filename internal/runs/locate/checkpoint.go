package locate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target"
)

// Best, as a Locator's Checkpoint, asks for the kept one with the best evaluation.
const Best = "best"

const checkpointManifest = "checkpoint.json"

// checkpointModel returns the recipe of a run whose model is one of its checkpoints. The run may still be training.
func (l Locator) checkpointModel(ctx context.Context, name string, r target.Run) (*recipe.Recipe, error) {
	trained, status, err := recipeOf(ctx, name, r)
	if err != nil {
		return nil, err
	}
	if IsRemote(status) {
		return l.fetchCheckpoint(ctx, name, r)
	}
	events, err := r.Events(ctx)
	if err != nil {
		return nil, err
	}
	kept := ownCheckpoints(trained.Output.Dir, events)
	step, err := chooseCheckpoint(l.Checkpoint, name, kept, run.Metrics(events), trained)
	if err != nil {
		return nil, cmp.Or(errCheckpointGone(l.Checkpoint, name, kept, events, trained), err)
	}
	if l.Checkpoint == Best {
		l.Reporter.Notice(fmt.Sprintf("the best checkpoint that %s has kept is that of step %d", name, step))
	}
	folder, err := EvaluationDir(status)
	if err != nil {
		return nil, err
	}
	// A run that goes back to an earlier checkpoint writes the later ones anew.
	dir := filepath.Join(folder, "models", fmt.Sprintf("%d-%.16s", step, checkpointDigest(kept[step])))
	if !recipe.HoldsModel(dir) {
		request := map[string]any{"recipe": trained, "checkpoint": kept[step], "data": run.DataOf(events)}
		err = resultdir.Into(dir, func(draft string) error {
			request["to"] = draft
			return pycmd.Call(ctx, l.Reporter, "unpack", request)
		})
	}
	trained.Output.ModelDir = dir
	return trained, err
}

// fetchCheckpoint has a job unpack it, since the base model and the data are on the cluster.
func (l Locator) fetchCheckpoint(ctx context.Context, name string, r target.Run) (*recipe.Recipe, error) {
	auxiliary, err := l.Beside(ctx, name)
	if err == nil && auxiliary == nil {
		err = target.UsageErrorf(
			"--checkpoint: an earlier release started %s, so only its finished model can be fetched", name)
	}
	if err != nil {
		return nil, err
	}
	// The auxiliary job's own copy keeps the ranks' paths.
	trained, status, err := recipeOf(ctx, name, r)
	if err == nil {
		err = l.localise(ctx, name, trained)
	}
	if err != nil {
		return nil, err
	}
	folder, err := EvaluationDir(status)
	if err != nil {
		return nil, err
	}
	// Only the job knows which step is the best of those that are kept.
	choice := Best
	if l.Checkpoint != Best {
		choice = strconv.Itoa(auxiliary.Runs[0].Steps[0])
	}
	dir := filepath.Join(folder, "models", fmt.Sprintf("%s-at-%d-%d", choice, status.Attempt, status.Step))
	trained.Output.ModelDir, trained.Model.Tokenizer = dir, dir
	if recipe.HoldsModel(dir) {
		return trained, nil
	}
	auxiliary.Command = "unpack"
	placement := &auxiliary.Placement
	placement.Nodes, placement.Procs, placement.GPUs, placement.Networks = 1, 1, new(0), nil
	return trained, resultdir.Into(dir, func(draft string) error { return auxiliary.Run(ctx, draft) })
}

// keptCheckpoints returns their folders by step.
func keptCheckpoints(output string) map[int]string {
	kept := map[int]string{}
	entries, _ := os.ReadDir(output)
	for _, entry := range entries {
		number, isCheckpoint := strings.CutPrefix(entry.Name(), "checkpoint-")
		step, notNumber := strconv.Atoi(number)
		folder := filepath.Join(output, entry.Name())
		_, absent := os.Stat(filepath.Join(folder, checkpointManifest))
		if isCheckpoint && notNumber == nil && absent == nil {
			kept[step] = folder
		}
	}
	return kept
}

func chooseCheckpoint(choice, name string, kept map[int]string, history run.History, r *recipe.Recipe) (int, error) {
	wanted, err := wantedSteps(choice, name, history, r)
	if at := slices.IndexFunc(wanted, func(step int) bool { return kept[step] != "" }); at >= 0 {
		return wanted[at], nil
	}
	steps := listSteps(kept)
	switch {
	case !backend.Of(r).Capabilities().CheckpointAsModel:
		return 0, err
	case len(kept) == 0:
		return 0, target.UsageErrorf("%s has no checkpoint; set save_steps or save_strategy to keep some", name)
	case choice == Best:
		return 0, target.UsageErrorf("--checkpoint best of %s: none of the steps %s was evaluated; name one of them",
			name, steps)
	}
	return 0, target.UsageErrorf("--checkpoint %s of %s: name best, or one of the steps %s", choice, name, steps)
}

func listSteps(kept map[int]string) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(slices.Sorted(maps.Keys(kept))), "[]"), " ", ", ")
}

// errCheckpointGone is nil unless the run once had a checkpoint of the choice.
func errCheckpointGone(choice, name string, kept map[int]string, events []run.Event, r *recipe.Recipe) error {
	wanted, _ := wantedSteps(choice, name, run.Metrics(events), r)
	once := run.CheckpointsOf(events)
	at := slices.IndexFunc(wanted, func(step int) bool { _, had := once[step]; return had })
	if at < 0 {
		return nil
	}
	remedy := "none of its checkpoints is left"
	if len(kept) > 0 {
		remedy = "name one of the steps " + listSteps(kept)
	}
	return target.UsageErrorf(
		"the checkpoint of step %d of %s is gone from %s, pruned or replaced by another run's; %s",
		wanted[at], name, r.Output.Dir, remedy)
}

// wantedSteps returns the step that is named, or all that were evaluated, from the best to the worst.
func wantedSteps(choice, name string, history run.History, r *recipe.Recipe) (steps []int, err error) {
	if !backend.Of(r).Capabilities().CheckpointAsModel {
		return nil, target.UsageErrorf("--checkpoint works only for runs of tutti's own trainer; " +
			"load_best_model_at_end makes the best checkpoint the run's model")
	}
	if choice != Best {
		step, _ := strconv.Atoi(strings.TrimPrefix(choice, "checkpoint-"))
		return []int{step}, nil
	}
	metric := r.Objective.MainMetric()
	greater := metric != recipe.EvalLoss
	if scoring := r.Scoring; scoring != nil && scoring.BestMetric != "" {
		metric, greater = scoring.BestMetric, scoring.GreaterIsBetter
	}
	evaluated := slices.DeleteFunc(slices.Clone(history), func(m run.Metric) bool { return m.Value(metric) == nil })
	slices.SortStableFunc(evaluated, func(a, b run.Metric) int {
		if greater {
			a, b = b, a
		}
		return cmp.Compare(*a.Value(metric), *b.Value(metric))
	})
	for _, m := range evaluated {
		steps = append(steps, m.Step)
	}
	if len(steps) == 0 {
		err = target.UsageErrorf("--checkpoint best: no step of %s has an %s; name a step", name, metric)
	}
	return steps, err
}
