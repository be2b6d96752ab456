package locate

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/export"
	"tutti.dev/tutti/internal/pycmd"
	"tutti.dev/tutti/internal/pyenv"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/run"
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
	if status.Target != Local || trained.LlamaFactory != nil {
		return nil, target.Mistakef("--checkpoint works only for runs of tutti's own trainer on this machine; " +
			"load_best_model_at_end makes the best checkpoint the run's model")
	}
	events, err := r.Events(ctx)
	if err != nil {
		return nil, err
	}
	kept := keptCheckpoints(trained.Output.Dir)
	step, err := chooseCheckpoint(l.Checkpoint, kept, run.Metrics(events), trained)
	if err != nil {
		return nil, target.Mistakef("--checkpoint %s of %s: %w", l.Checkpoint, name, err)
	}
	if l.Checkpoint == Best {
		l.Screen.Notice(fmt.Sprintf("the best checkpoint that %s has kept is that of step %d", name, step))
	}
	written, err := os.Stat(filepath.Join(kept[step], checkpointManifest))
	if err != nil {
		return nil, err
	}
	folder, err := Belongings(status)
	if err != nil {
		return nil, err
	}
	// A run that goes back to an earlier checkpoint writes the later ones anew.
	dir := filepath.Join(folder, "models", fmt.Sprintf("%d-%d", step, written.ModTime().UnixNano()))
	if !recipe.HoldsModel(dir) {
		request := map[string]any{"recipe": trained, "checkpoint": kept[step], "data": run.DataOf(events)}
		err = export.Into(dir, func(draft string) error {
			request["to"] = draft
			return l.unpack(ctx, request)
		})
	}
	trained.Output.ModelDir = dir
	return trained, err
}

func (l Locator) unpack(ctx context.Context, request map[string]any) error {
	python, err := pyenv.Interpreters{Log: l.Screen}.Trainer(ctx)
	if err != nil {
		return err
	}
	process, err := pycmd.Start(ctx, python, "unpack", request, l.Screen.Notice)
	if err != nil {
		return err
	}
	defer process.Close()
	return process.Until("", func(run.Event) {})
}

// keptCheckpoints returns their folders by step.
func keptCheckpoints(output string) map[int]string {
	kept := map[int]string{}
	entries, _ := os.ReadDir(output)
	for _, entry := range entries {
		number, isCheckpoint := strings.CutPrefix(entry.Name(), "checkpoint-")
		step, notNumber := strconv.Atoi(number)
		folder := filepath.Join(output, entry.Name())
		if _, absent := os.Stat(filepath.Join(folder, checkpointManifest)); isCheckpoint && notNumber == nil && absent == nil {
			kept[step] = folder
		}
	}
	return kept
}

func chooseCheckpoint(choice string, kept map[int]string, history run.History, r *recipe.Recipe) (int, error) {
	if len(kept) == 0 {
		return 0, fmt.Errorf("it has no checkpoint; set save_steps or save_strategy to keep some")
	}
	steps := strings.ReplaceAll(strings.Trim(fmt.Sprint(slices.Sorted(maps.Keys(kept))), "[]"), " ", ", ")
	if choice != Best {
		step, _ := strconv.Atoi(strings.TrimPrefix(choice, "checkpoint-"))
		if kept[step] == "" {
			return 0, fmt.Errorf("name best, or one of the steps %s", steps)
		}
		return step, nil
	}
	metric, sign := r.Objective.MainMetric(), -1.0
	if metric != recipe.EvalLoss {
		sign = 1
	}
	if scoring := r.Scoring; scoring != nil && scoring.BestMetric != "" {
		metric, sign = scoring.BestMetric, -1
		if scoring.GreaterIsBetter {
			sign = 1
		}
	}
	var best *run.Metric
	for _, m := range history {
		value := m.Value(metric)
		if value != nil && kept[m.Step] != "" && (best == nil || sign**value > sign**best.Value(metric)) {
			best = &m
		}
	}
	if best == nil {
		return 0, fmt.Errorf("none of the steps %s has an %s; name one of them", steps, metric)
	}
	return best.Step, nil
}
