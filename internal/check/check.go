// Package check finds what would go wrong in a run before it starts, above all a lack of memory.
package check

import (
	"context"
	"errors"
	"fmt"
	"time"

	"tutti.dev/tutti/internal/check/lint"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/dialect"
)

// Estimate adds the layout, the memory, the time and the waste of a recipe's job, by the report's Data if it has any.
func (r *Report) Estimate(ctx context.Context, j *job.Job, target Target) error {
	resolved, err := j.Recipe()
	if err != nil {
		return err
	}
	r.estimate(ctx, j, resolved, target, 10*time.Second)
	return nil
}

// readModel gives a model's config. It waits for the Hub no longer than patience.
func readModel(ctx context.Context, model recipe.Model, patience time.Duration) config {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	text, err := ModelConfig(ctx, model)
	if err != nil {
		return config{Error: err.Error()}
	}
	return config{Text: string(text)}
}

func (r *Report) estimate(
	ctx context.Context, j *job.Job, resolved *recipe.Recipe, target Target, patience time.Duration,
) answer {
	name := resolved.Model.Name
	noEstimate := func(why any) answer {
		r.Add("no-estimate", lint.Note, fmt.Sprintf("no memory estimate for %s: %v", name, why))
		return answer{}
	}
	if trainer := backend.Of(resolved); !trainer.Capabilities().MemoryEstimate {
		return noEstimate(trainer.Name() + " trains it")
	}
	q := question{Recipe: resolved, Hardware: target.hardware(ctx, j, resolved)}
	q.Configs = map[string]config{name: readModel(ctx, resolved.Model, patience)}
	q.EnableLora = recipe.DialectNamed(dialect.All, resolved.Dialect).EnableLora
	if d := r.Data; d != nil {
		q.Rows = rows{d.Rows, d.Tokens, d.TrainedTokens, d.LongestExample, d.Objective}
	}
	r.findIdleHardware(resolved, q.Hardware, j.Resources.GPUs)
	l := resolved.Layout
	if why := q.Configs[name].Error; why != "" && (l == nil || max(l.Context, l.Experts, l.Shards, l.Replicas) <= 1) {
		return noEstimate(why)
	}
	a, err := q.ask(ctx)
	if len(a.Unread) > 0 {
		for _, other := range a.Unread {
			q.Configs[other] = readModel(ctx, recipe.Model{Name: other}, patience)
		}
		a, err = q.ask(ctx)
	}
	if err != nil {
		return noEstimate(err)
	}
	if a.Refusal != "" {
		r.Refuse(errors.New(a.Refusal))
	}
	r.Memory, r.Layout, r.Hours, r.Findings = a.Memory, a.Layout, a.Hours, append(r.Findings, a.Findings...)
	return a
}

func (r *Report) findIdleHardware(resolved *recipe.Recipe, h hardware, gpusPerNode int) {
	if fsdp := resolved.FSDP; fsdp != nil && fsdp.Hybrid && h.Procs == 1 && h.Nodes > 1 {
		r.Add("idle-hybrid", lint.Warning, "hybrid sharding stays within a node, and each has one rank, "+
			"so nothing is sharded: use --set fsdp=full_shard")
	}
	if h.GPU && gpusPerNode > h.Procs {
		r.Add("idle-gpus", lint.Warning, fmt.Sprintf(
			"each node has %d GPUs and %d ranks, so the other GPUs idle: use --procs %[1]d", gpusPerNode, h.Procs))
	}
	if resolved.Train.UseCPU && gpusPerNode > 0 {
		r.Add("idle-gpus", lint.Warning, "use_cpu leaves the job's GPUs idle: remove it, or use --gpus 0")
	}
}
