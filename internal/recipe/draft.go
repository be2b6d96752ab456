package recipe

import (
	"fmt"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// draft is a Recipe while it is being read: the keys as they were written, before they are reconciled.
type draft struct {
	Recipe
	trackerDraft
	scoringDraft
	objectiveDraft
	samplingDraft
	hubDraft
	file    string
	options Options
	// standIns pairs the paths that stand for remote inputs with the names to show for them.
	standIns []string
	// remoteProblems counts those of problems that came of looking at remote inputs.
	remoteProblems int
	// given holds each key that has a value, under its first name.
	given    map[string]entry
	problems document.Problems
	// idle lists, by reason, the keys that have no effect.
	idle    map[string][]string
	reasons []string

	provenance                      Provenance
	lora                            Lora
	kernels                         Kernels
	usePeft, load4, load8           bool
	peftMethod                      string
	dataset, subset, evalData       string
	trainSplit, evalSplit           string
	listed                          []listedSource
	chatTemplatePath                string
	accelerateConfig                string
	fp16, flash, liger, forVLLM     bool
	doEval                          bool
	mixedPrecision, sampling, optim string
	packingStrategy                 string
	warmupRatio                     float64
	fsdpWords                       []string
	useFSDP, offload                bool
	sharding                        string
	reshard, shardRecompute         *bool
	processes, machines, gpus       int
	resume                          string
}

// newDraft starts from the dialect's own defaults.
func newDraft(file, dialect string) *draft {
	d := &draft{file: file, given: map[string]entry{}, idle: map[string][]string{}, trainSplit: "train", evalSplit: "test"}
	d.Recipe = Recipe{
		Format:  Format,
		Dialect: dialect,
		Model:   Model{Revision: "main", Dtype: "float32", QuantType: "nf4"},
		Data:    Data{AddBOS: true, DefaultLength: 1024, LongRows: "truncate", Shuffle: true},
		Optimizer: Optimizer{
			Name: "adamw", LearningRate: 2e-5, Beta1: 0.9, Beta2: 0.999, Epsilon: 1e-8, MaxGradNorm: 1, Schedule: "linear",
		},
		Train:  Train{Epochs: 3, BatchSize: 8, EvalBatchSize: 8, Accumulation: 1, Seed: 42, TimeoutSeconds: 1800, ShrinkOnOOM: true},
		Log:    Cadence{"steps", 10},
		Eval:   Cadence{Strategy: "no"},
		Save:   Cadence{"steps", 500},
		Output: Output{EvalOnStart: true, LogLevel: "warning", SaveEvery: SaveWhenCheap},
	}
	d.kernels = Kernels{Fused: true, SharedPrefixes: true, CUDAGraphs: true}
	d.scoring.Compare = true
	d.objective, d.rounds = Objective{DesirableWeight: 1, UndesirableWeight: 1}, defaultSampling()
	d.lora = Lora{R: 16, Alpha: 32, Dropout: 0.05, Bias: "none", Init: "true"}
	switch dialect {
	case FMS:
		d.Model.Dtype, d.Data.DefaultLength, d.Optimizer.LearningRate, d.lora.R = "bfloat16", 4096, 5e-5, 8
		d.Log, d.Save.Strategy, d.Train.Recompute = Cadence{"epoch", 500}, "epoch", new(false)
	case LlamaFactory:
		d.Data, d.Optimizer, d.Log, d.Eval, d.Save = Data{}, Optimizer{}, Cadence{}, Cadence{}, Cadence{}
		d.Train = Train{TimeoutSeconds: d.Train.TimeoutSeconds}
		d.LlamaFactory = &LlamaFactorySettings{Arguments: map[string]any{}, Inputs: map[string][]string{}}
	}
	return d
}

func (d *draft) has(key string) bool {
	_, ok := d.given[key]
	return ok
}

// spelling returns the name under which the user gave a key.
func (d *draft) spelling(key string) string {
	if e, ok := d.given[key]; ok {
		return e.name
	}
	return key
}

// fail records a problem with a key, at its line if it was given.
func (d *draft) fail(key, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if e, ok := d.given[key]; ok {
		d.failAt(e, message)
	} else {
		d.problems = append(d.problems, document.Problem{File: d.file, Message: key + ": " + message})
	}
}

func (d *draft) failAt(e entry, message string) {
	problem := document.Problem{File: d.file, Line: e.line, Message: e.name + ": " + message}
	if strings.HasPrefix(e.name, "--") {
		problem = document.Problem{File: e.name, Message: message}
	} else if e.overridden() {
		problem.File = document.SetFlag
	}
	d.problems = append(d.problems, problem)
}

func (d *draft) notice(format string, args ...any) {
	d.Notices = append(d.Notices, fmt.Sprintf(format, args...))
}

// ignore notes that those of keys which were given have no effect. Keys with one reason share a notice.
func (d *draft) ignore(reason string, keys ...string) {
	for _, key := range keys {
		if !d.has(key) {
			continue
		}
		if !slices.Contains(d.reasons, reason) {
			d.reasons = append(d.reasons, reason)
		}
		d.idle[reason] = append(d.idle[reason], d.spelling(key))
	}
}

func (d *draft) noticeIdleKeys() {
	for _, reason := range d.reasons {
		d.notice("%s: no effect, because %s", strings.Join(d.idle[reason], ", "), reason)
	}
}
