package run

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"tutti.dev/tutti/internal/host/jsonfile"
)

// State is a run's or a replica's state.
type State string

// The states.
const (
	Queued     State = "Queued"
	Starting   State = "Starting"
	Running    State = "Running"
	Restarting State = "Restarting"
	Suspended  State = "Suspended"
	Succeeded  State = "Succeeded"
	Failed     State = "Failed"
)

// Stopped reports whether the run has succeeded, failed or been suspended.
func (s State) Stopped() bool { return s == Suspended || s == Succeeded || s == Failed }

// Status is the output of `tutti status -o json`, so its fields are a contract.
type Status struct {
	Format     int       `json:"format"`
	Name       string    `json:"name"`
	Target     string    `json:"target"`
	Kind       string    `json:"kind"`
	State      State     `json:"state"`
	Step       int       `json:"step"`
	TotalSteps int       `json:"total_steps"`
	Restarts   int       `json:"restarts"`
	OutputDir  string    `json:"output_dir"`
	ModelDir   string    `json:"model_dir"`
	Replicas   []Replica `json:"replicas"`
	Failure    *Failure  `json:"failure"`

	Created  time.Time `json:"created"`
	Finished time.Time `json:"finished,omitzero"`
	// IdleSeconds is how long the run stood suspended or failed, before it was resumed.
	IdleSeconds float64 `json:"idle_seconds,omitempty"`
	// Attempt counts the launches from 0, resumptions included.
	Attempt int `json:"attempt"`
	// Phase says in words what the trainer is doing.
	Phase string   `json:"phase,omitempty"`
	Loss  *float64 `json:"loss,omitempty"`
	// EvalLoss is the latest held-out loss, and at the end that of the model.
	EvalLoss *float64 `json:"eval_loss,omitempty"`
	Reward   *float64 `json:"reward,omitempty"`
	// Leading is the last step's value of the objective's own metric, which says more than the loss.
	Leading         *Figure `json:"leading,omitempty"`
	Best            *Best   `json:"best,omitempty"`
	TokensPerSecond float64 `json:"tokens_per_second,omitempty"`
	SecondsLeft     float64 `json:"seconds_left,omitempty"`
	Checkpoint      string  `json:"checkpoint,omitempty"`
	Summary         Summary `json:"summary,omitzero"`
	DeviceName      string  `json:"device_name,omitempty"`
	GPUUse
	// LastRestart is the cause of the latest restart, and Waiting is what keeps the run from starting.
	LastRestart *Failure `json:"last_restart,omitempty"`
	Waiting     *Failure `json:"waiting,omitempty"`
	// Transport is how NCCL connects the nodes, where its log says.
	Transport string `json:"transport,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	// Workload is the kind of job on Kubernetes, as in --workload.
	Workload string `json:"workload,omitempty"`
	// Uploaded is the URI to which the model was copied.
	Uploaded string `json:"uploaded,omitempty"`
	// ModelDigest is the identity of the model, by its content. Runs of earlier releases have none.
	ModelDigest string `json:"model_digest,omitempty"`
	// BaseModel is what a script has named as the base of its model.
	BaseModel string `json:"base_model,omitempty"`
	// ModelGone says in a sentence that ModelDir, on this machine, no longer holds that model.
	ModelGone string `json:"model_gone,omitempty"`
	// Warnings are the model's Concerns, which only `tutti ls` and `tutti status` fill in.
	Warnings []Concern `json:"concerns,omitempty"`
	// Regrouping lasts from a restart within the replicas until training goes on.
	Regrouping bool `json:"-"`
}

// Taken is the time from the run's start to its end, or to now, less IdleSeconds.
func (s Status) Taken(now time.Time) time.Duration {
	return cmp.Or(s.Finished, now).Sub(s.Created) - time.Duration(s.IdleSeconds*float64(time.Second))
}

// HeldOutLoss is EvalLoss, also for a stored run that has only a summary.
func (s Status) HeldOutLoss() *float64 { return cmp.Or(s.Summary.EvalLossAfter, s.EvalLoss) }

// Replica is one node of a run. PID leads the replica's processes while they run.
type Replica struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	PID   int    `json:"pid,omitempty"`
}

// Failure is the first cause of a failed run. Rank is nil when no rank is to blame.
type Failure struct {
	Rank    *int   `json:"rank"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
	// Lines are the few lines of the log that matter.
	Lines []string `json:"lines,omitempty"`
}

func (f Failure) String() string {
	if f.Rank == nil || f.Reason == ReasonBadInput {
		return f.Message
	}
	return fmt.Sprintf("rank %d: %s", *f.Rank, f.Message)
}

// ReasonBadInput marks a mistake in the data or the settings that only the trainer could find.
const ReasonBadInput = "BadInput"

// Summary compares the model before and after training.
type Summary struct {
	EvalLossBefore *float64 `json:"eval_loss_before,omitempty"`
	EvalLossAfter  *float64 `json:"eval_loss_after,omitempty"`
	Prompt         string   `json:"prompt,omitempty"`
	AnswerBefore   string   `json:"answer_before,omitempty"`
	AnswerAfter    string   `json:"answer_after,omitempty"`
	// Headline is the held-out metric that says more than the loss, for an objective that has one.
	Headline *Headline `json:"headline,omitempty"`
	Best     *Best     `json:"best,omitempty"`
	// BestStep is the step whose weights the model has, under load_best_model_at_end.
	BestStep int `json:"best_step,omitempty"`
	// Comparison scores some of the held-out rows, with the models "base" and "tuned".
	Comparison *Evaluation `json:"comparison,omitempty"`
}

// Figure is a metric's value.
type Figure struct {
	Name  string   `json:"name"`
	Value *float64 `json:"value"`
}

// Best is the best evaluation so far: by metric_for_best_model, or the objective's own metric, or else the loss.
type Best struct {
	Metric        string  `json:"metric"`
	Value         float64 `json:"value"`
	Step          int     `json:"step"`
	LowerIsBetter bool    `json:"lower_is_better"`
}

// Headline is a metric before and after training.
type Headline struct {
	Name   string   `json:"name"`
	Before *float64 `json:"before,omitempty"`
	After  *float64 `json:"after,omitempty"`
}

func (r Run) statusPath() string { return filepath.Join(r.Dir, "status.json") }

// SetStatus replaces the status. The caller holds the lock.
func (r Run) SetStatus(status Status) error {
	status.Format = Format
	return jsonfile.Replace(r.statusPath(), status)
}

// reserveBytes has room for the last status, and for events that a full disk has held up.
const reserveBytes = 256 << 10

func (r Run) reservePath() string { return filepath.Join(r.Dir, "reserve") }

// Reserve takes the room that SetLastStatus needs, while there is some.
func (r Run) Reserve() error { return os.WriteFile(r.reservePath(), make([]byte, reserveBytes), 0o600) }

// SetLastStatus writes over the reserve, so that a run's outcome is kept even on a disk that has filled up.
func (r Run) SetLastStatus(status Status) error {
	status.Format = Format
	text, err := json.MarshalIndent(status, "", " ")
	if err != nil {
		return err
	}
	file, err := os.OpenFile(r.reservePath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	written, err := file.Write(append(text, '\n'))
	if err := errors.Join(err, file.Truncate(int64(written)), file.Close()); err != nil {
		return err
	}
	return os.Rename(r.reservePath(), r.statusPath())
}

// Status returns how the run stands, even if its supervisor died before it could say.
func (r Run) Status() (Status, error) {
	var status Status
	if err := r.read(r.statusPath(), &status); err != nil || status.State.Stopped() || r.Active() {
		return status, err
	}
	// The supervisor may have finished since the first look.
	status = Status{}
	if err := r.read(r.statusPath(), &status); err != nil || status.State.Stopped() {
		return status, err
	}
	status.State, status.Phase, status.SecondsLeft = Failed, "", 0
	for i := range status.Replicas {
		status.Replicas[i].State, status.Replicas[i].PID = Failed, 0
	}
	status.Failure = &Failure{
		Reason: "SupervisorLost",
		Message: "the process that watched this run was killed, the machine restarted, or there was no room in " +
			r.Dir,
		Hint: "Continue with `tutti resume " + r.Name + "`.",
	}
	return status, nil
}

// PollInterval is how often a run's files are looked at.
const PollInterval = 100 * time.Millisecond

// Request is something asked of a supervisor. It is a file, so that no stale process id is ever signalled.
type Request string

// The requests.
const (
	// Suspend lets the ranks save first.
	Suspend Request = "suspend"
	// Kill stops the ranks without a checkpoint.
	Kill Request = "kill"
)

// Ask makes a request.
func (r Run) Ask(request Request) error {
	return os.WriteFile(filepath.Join(r.Dir, string(request)), nil, 0o644)
}

// Asked reports whether a request has been made.
func (r Run) Asked(request Request) bool {
	_, err := os.Stat(filepath.Join(r.Dir, string(request)))
	return err == nil
}

// ForgetRequests removes old requests before a new launch. The caller holds the lock.
func (r Run) ForgetRequests() {
	os.Remove(filepath.Join(r.Dir, string(Suspend)))
	os.Remove(filepath.Join(r.Dir, string(Kill)))
}
