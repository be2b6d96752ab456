package sweep

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/progress"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target/spec"
)

// plan reads every trial's recipe, so that a wrong key or value starts nothing.
func (s *Sweep) plan(ctx context.Context) (*record, error) {
	grid, err := Expand(s.Grid)
	if err != nil {
		return nil, err
	}
	file := s.Request.Files[0]
	stem := strings.ToLower(strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)))
	name := cmp.Or(s.Name, strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(stem, "-"), "-")+"-sweep")
	if err := job.CheckName(name + "-" + strconv.Itoa(len(grid))); err != nil {
		return nil, fmt.Errorf("--name: %w", err)
	}
	task, err := s.metric(ctx, grid[0])
	if err != nil {
		return nil, err
	}
	metric := task
	if s.Metric != s.taskMetric() {
		if metric += recipe.PlusGeneral; task == recipe.EvalLoss {
			return nil, errors.New("--metric: general can be added only to a metric that rises, as in exact+general")
		}
	}
	r := &record{Format: format, ID: rand.Text(), Result: Result{Name: name, Metric: metric}}
	for i, settings := range grid {
		trial := Trial{Name: name + "-" + strconv.Itoa(i+1), Settings: settings, State: NotStarted}
		request, resolved, err := s.requestOf(ctx, trial, task)
		if err != nil {
			return nil, fmt.Errorf("with %s:\n%w", strings.Join(settings.Assignments(), " "), err)
		}
		r.Trials, s.requests = append(r.Trials, trial), append(s.requests, request)
		if scoring := resolved.Scoring; scoring.HasFunction(task) && scoring.BestMetric == task {
			if r.LowerIsBetter = !scoring.GreaterIsBetter; r.LowerIsBetter && metric != task {
				return nil, errors.New("--metric: general cannot be added to a function of which less is better")
			}
		}
		s.restoreURIs(resolved)
		s.recipes = append(s.recipes, resolved)
	}
	if s.text, err = os.ReadFile(file); err != nil {
		return nil, err
	}
	r.Inputs = s.inputs.read(ctx, s.recipes, s.stores)
	r.Asked, err = digest(s.text, metric, s.Request.Set, s.Request.Nodes, s.Request.Procs, grid)
	return r, err
}

// taskMetric is --metric without any +general.
func (s *Sweep) taskMetric() string { return strings.TrimSuffix(s.Metric, recipe.PlusGeneral) }

// metric is the task's that was asked for, or the main one of the first trial's objective.
func (s *Sweep) metric(ctx context.Context, first Settings) (string, error) {
	if function, isFunction := recipe.ParseFunction(s.taskMetric()); isFunction {
		return recipe.EventName(function.Name), nil
	}
	metric := recipe.EventName(s.taskMetric())
	if metric == recipe.EvalLoss || recipe.ScorerOf(metric) != "" || recipe.IsOfObjective(metric) {
		return metric, nil
	}
	request := s.Request
	request.Set = slices.Concat(request.Set, first.Assignments())
	r, err := s.readRecipe(ctx, request)
	switch {
	case err != nil:
		// Reading the trial's recipe reports this error later.
		return recipe.EvalLoss, nil
	case s.taskMetric() == "":
		return r.Objective.MainMetric(), nil
	case r.Scoring.HasFunction(metric), r.Objective.HeadReports(metric):
		return metric, nil
	}
	return "", fmt.Errorf("--metric %q is not one of %s", s.Metric, recipe.Figures)
}

func (s *Sweep) requestOf(ctx context.Context, trial Trial, metric string) (spec.Request, *recipe.Recipe, error) {
	request := s.Request
	request.Name = trial.Name
	request.Set = slices.Concat(request.Set, trial.Settings.Assignments())
	own, err := ownFolders(request, trial.Name)
	if err != nil {
		return request, nil, err
	}
	request.Set = append(request.Set, own...)
	r, err := s.readRecipe(ctx, request)
	if err != nil {
		return request, r, err
	}
	trainer := backend.Of(r)
	switch scores := trainer.Capabilities().Metrics; {
	case !scores && metric != recipe.EvalLoss:
		err = errors.New(trainer.Name() + " reports only the held-out loss; leave out --metric")
	case scores && r.Scoring == nil:
		err = errors.New("no rows are held out, so the trials cannot be compared; add --set tutti.holdout=0.1")
	case r.Objective.HeadReports(metric):
	case recipe.IsOfObjective(metric):
		if r.Objective == nil || metric == "eval_reward" && r.Objective.Name() != recipe.GRPO {
			err = fmt.Errorf("--metric %s is not one of this objective's", s.Metric)
		}
	case metric == recipe.EvalLoss, r.Scoring.HasFunction(metric) && recipe.EventName(s.taskMetric()) == metric:
	default:
		request.Set = append(request.Set, s.withMetric(r, cmp.Or(recipe.ScorerOf(metric), s.taskMetric())))
		r, err = s.readRecipe(ctx, request)
	}
	if err == nil && s.Metric != s.taskMetric() {
		request.Set = append(request.Set, s.withMetric(r, recipe.General))
		r, err = s.readRecipe(ctx, request)
	}
	return request, r, err
}

// withMetric is the assignment that adds a metric to those that a recipe takes.
func (s *Sweep) withMetric(r *recipe.Recipe, added string) string {
	s.restoreURIs(r)
	metrics := append(slices.Clone(r.Scoring.Metrics), added)
	for _, function := range r.Scoring.Functions {
		metrics[slices.Index(metrics, function.Name)] = function.String()
	}
	list, _ := json.Marshal(metrics)
	return "tutti.metrics=" + string(list)
}

// restoreURIs names a recipe's remote inputs as the user did.
func (s *Sweep) restoreURIs(r *recipe.Recipe) {
	s.stores.Restore(r, func(in remote.Input, inside string) string {
		return strings.TrimSuffix(in.URI+"/"+inside, "/")
	})
}

func (s *Sweep) readRecipe(ctx context.Context, request spec.Request) (*recipe.Recipe, error) {
	quiet := s.Where
	quiet.Reporter = progress.Discard
	destination, err := quiet.Destination()
	if err != nil {
		return nil, err
	}
	// The output folder of a trial that has already run exists, which is no error here.
	request.DryRun = true
	what, err := spec.Read(ctx, s.stores, request, destination.Capabilities)
	if err == nil && what.Recipe == nil {
		err = errors.New("a sweep takes a recipe, and not a script or manifests")
	}
	return what.Recipe, err
}

// ownFolders gives a trial a folder of its own in each that the recipe names, since trials would overwrite each other.
func ownFolders(request spec.Request, name string) (assignments []string, _ error) {
	folders, err := document.OutputFolders(request.Files[0], request.Set)
	for _, folder := range folders {
		assignments = append(assignments, folder.Key+"="+strconv.Quote(folder.Path+"/"+name))
	}
	return assignments, err
}
