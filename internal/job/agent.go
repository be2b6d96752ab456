package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/recipe"
)

// Variables that the agent reads.
const (
	// EnvState names a folder that all replicas see, and that lasts as long as the run.
	EnvState = "TUTTI_STATE"
	// EnvLaunch grows with each `tutti resume`, which renews the budget of restarts.
	EnvLaunch        = "TUTTI_LAUNCH"
	EnvTrackerPython = "TUTTI_TRACKER_PYTHON"
)

const (
	agentFile = "agent.json"

	defaultMaxRestarts = 50
	defaultHang        = time.Minute
	recipeGrace        = 2 * time.Minute
	scriptGrace        = 30 * time.Second
)

// Agent is the settings of a replica's first process (trainer/tutti_trainer/runtime/agent/spec.py).
type Agent struct {
	Format              int      `json:"format"`
	Name                string   `json:"name"`
	Trainer             bool     `json:"trainer"`
	MaxRestarts         int      `json:"max_restarts"`
	GraceSeconds        float64  `json:"grace_seconds"`
	HangSeconds         float64  `json:"hang_seconds,omitempty"`
	PatienceSeconds     int      `json:"patience_seconds,omitempty"`
	SilenceSeconds      float64  `json:"silence_seconds,omitempty"`
	TrackerRequirements []string `json:"tracker_requirements,omitempty"`
	// External, DeepSpeed and Compiler are as in backend.Needs.
	External  bool   `json:"factory,omitempty"`
	DeepSpeed bool   `json:"deepspeed,omitempty"`
	Compiler  string `json:"compiler,omitempty"`
	// NeedsGPU makes a replica that sees no GPU fail, rather than train on its CPU.
	NeedsGPU bool `json:"needs_gpu,omitempty"`

	// The rest is for clusters.
	Root         string         `json:"root,omitempty"`
	Requirements []string       `json:"requirements,omitempty"`
	Constraints  string         `json:"constraints,omitempty"`
	Code         string         `json:"code,omitempty"`
	Fetch        []Transfer     `json:"fetch,omitempty"`
	Upload       *Transfer      `json:"upload,omitempty"`
	ReportTo     string         `json:"report_to,omitempty"`
	Release      map[string]any `json:"release,omitempty"`
	Script       *Reporting     `json:"script,omitempty"`
	// GPUs is how many a replica was given at first.
	GPUs int `json:"gpus,omitempty"`
	// DigestOnClaim says that the pods cannot write to ReportTo, so that clients fetch the digest themselves.
	DigestOnClaim bool `json:"digest_on_claim,omitempty"`
	// OptionalRequirements only add speed, so a run goes on without them.
	OptionalRequirements []string `json:"optional_requirements,omitempty"`
	// Exec is a command of the trainer that takes the agent's place once the packages are there.
	Exec []string `json:"exec,omitempty"`
}

// Transfer is a copy between a URI and a path.
type Transfer struct {
	URI  string `json:"uri"`
	To   string `json:"to,omitempty"`
	From string `json:"from,omitempty"`
}

func recipeAgent(name string, r *recipe.Recipe) Agent {
	p := r.Placement
	gpus := *cmp.Or(p.GPUs, new(0))
	needs := backend.Of(r).Needs(gpus)
	return Agent{
		Format: 1, Name: name, Trainer: true, MaxRestarts: *cmp.Or(p.MaxRestarts, new(defaultMaxRestarts)),
		GraceSeconds: cmp.Or(p.Grace, recipeGrace).Seconds(), HangSeconds: cmp.Or(p.Hang, new(defaultHang)).Seconds(),
		PatienceSeconds: r.Train.TimeoutSeconds, TrackerRequirements: r.Tracking.Packages(),
		External: needs.External, Compiler: needs.Compiler, DeepSpeed: needs.DeepSpeed,
		NeedsGPU: gpus > 0 && !r.Train.UseCPU,
	}
}

// scriptAgent restarts only on request, because a script may not know how to resume.
func scriptAgent(name string, p recipe.Placement) Agent {
	restarts := 0
	if p.Silence > 0 {
		restarts = 3
	}
	return Agent{
		Format: 1, Name: name, MaxRestarts: *cmp.Or(p.MaxRestarts, &restarts),
		GraceSeconds: cmp.Or(p.Grace, scriptGrace).Seconds(), SilenceSeconds: p.Silence.Seconds(),
	}
}

// Agent returns the agent's settings, or an error for a job that has none.
func (j *Job) Agent() (agent Agent, err error) {
	if j.settings() == nil {
		return agent, fmt.Errorf("the job %s has no agent", j.Name)
	}
	err = json.Unmarshal([]byte(j.settings()[agentFile]), &agent)
	return agent, err
}

// EditAgent changes the agent's settings. It is only for a job that has not been stored: a stored one keeps its
// trainer, which refuses fields that it does not know.
func (j *Job) EditAgent(edit func(*Agent)) error {
	agent, err := j.Agent()
	if err == nil {
		edit(&agent)
		j.settings()[agentFile], err = asJSON(agent)
	}
	return err
}

func asJSON(value any) (string, error) {
	text, err := json.MarshalIndent(value, "", "  ")
	return string(text) + "\n", err
}

// IsBucket reports whether location is in S3.
func IsBucket(location string) bool { return strings.HasPrefix(strings.ToLower(location), "s3://") }

// UsesS3 reports whether a run's agents need a client and credentials for it.
func UsesS3(fetch []Transfer, upload *Transfer) bool {
	return upload != nil || slices.ContainsFunc(fetch, func(t Transfer) bool { return IsBucket(t.URI) })
}
