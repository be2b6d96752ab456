package run

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"strings"
	"time"

	"tutti.dev/tutti/internal/job"
)

// eventPrefix starts every event, with the version of their format (trainer/tutti_trainer/spec/events.py).
const eventPrefix = `{"tutti":`

// Event is one line of the progress channel. Which fields are set depends on Kind.
type Event struct {
	// Late marks a script's metrics that add to an earlier step, and replace nothing.
	Late bool `json:"-"`

	Version int     `json:"tutti"`
	Kind    string  `json:"event"`
	Time    float64 `json:"time"`
	Message string  `json:"message,omitempty"`

	Metric
	GPUUse
	TotalSteps int     `json:"total_steps,omitempty"`
	Left       float64 `json:"seconds_left,omitempty"`
	Path       string  `json:"path,omitempty"`
	// Digest is the identity of a checkpoint, and at the end of the model. Checkpoints has those that a start finds.
	Digest      string         `json:"digest,omitempty"`
	Checkpoints map[int]string `json:"checkpoints,omitempty"`
	// Base is for EventResult.
	Base string `json:"base,omitempty"`
	// These are for EventProgress. A stored run's trainer reports GRPO's Reward in place of Leading.
	Leading *Figure  `json:"leading,omitempty"`
	Best    *Best    `json:"best,omitempty"`
	Reward  *float64 `json:"reward,omitempty"`

	Rank   *int     `json:"rank,omitempty"`
	Reason string   `json:"reason,omitempty"`
	Hint   string   `json:"hint,omitempty"`
	Lines  []string `json:"lines,omitempty"`
	// Restarts is how many the run's agents have made, this one included.
	Restarts int `json:"restarts,omitempty"`

	Data    *DataReport `json:"data,omitempty"`
	Setup   *Setup      `json:"setup,omitempty"`
	Summary Summary     `json:"summary,omitzero"`
	Samples *Samples    `json:"samples,omitempty"`

	Spans  []Span  `json:"stretches,omitempty"`
	Tokens int     `json:"tokens,omitempty"`
	Cut    bool    `json:"cut,omitempty"`
	Images []Image `json:"images,omitempty"`

	// These are for EventAnswer, whose Message has the thought and the content as they were shown.
	Reasoning         string `json:"reasoning,omitempty"`
	Content           string `json:"content,omitempty"`
	UnfinishedThought bool   `json:"unfinished_thought,omitempty"`

	// These are for EventCheck. An EventExample has a Name too, such as chosen.
	Name   string `json:"name,omitempty"`
	State  string `json:"state,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// The kinds of event.
const (
	EventNotice     = "notice"
	EventPhase      = "phase"
	EventData       = "data"
	EventStart      = "start"
	EventProgress   = "progress"
	EventMetrics    = "metrics"
	EventSent       = "sent"
	EventCheckpoint = "checkpoint"
	EventDone       = "done"
	EventFailure    = "failure"
	EventRestart    = "restart"
	// EventVerdict is the final cause of a failed run, from its agents. A rank's EventFailure may be retried.
	EventVerdict = "verdict"
	// EventOutput says that a script has begun to use the run's own folder, and EventResult that its model is there.
	EventOutput = "output"
	EventResult = "result"
	// EventResume records the State in which a run stood until somebody resumed it, and since when.
	EventResume  = "resume"
	EventExample = "example"
	EventReady   = "ready"
	EventText    = "text"
	EventAnswer  = "answer"
	EventDevice  = "device"
	EventCheck   = "check"
)

// Setup describes how the model was spread over the ranks.
type Setup struct {
	Ranks             int    `json:"ranks"`
	Strategy          string `json:"strategy"`
	Device            string `json:"device"`
	GlobalBatch       int    `json:"global_batch"`
	Parameters        int    `json:"parameters"`
	TrainedParameters int    `json:"trained_parameters"`

	// A stored run's trainer may report none of the rest.
	DeviceName string `json:"device_name,omitempty"`
	// Kernels says what runs each part of the model, such as "flash" for "attention".
	Kernels          map[string]string `json:"kernels,omitempty"`
	MicroBatchTokens int               `json:"micro_batch_tokens,omitempty"`
	Recompute        *bool             `json:"recompute,omitempty"`
	GPUMemoryTotal   float64           `json:"gpu_memory_total_bytes,omitempty"`
}

// Samples are one prompt's completions in a step of GRPO. A nil reward does not apply.
type Samples struct {
	Prompt      string `json:"prompt"`
	Completions []struct {
		Text      string              `json:"text"`
		Reward    *float64            `json:"reward"`
		Rewards   map[string]*float64 `json:"rewards"`
		Advantage float64             `json:"advantage"`
		Rollout
	} `json:"completions"`
}

// Span is a part of an example whose tokens all train, or all do not.
type Span struct {
	Text    string `json:"text"`
	Trained bool   `json:"trained"`
}

// ParseEvent finds an event in a line of output, which a progress bar may have left unfinished before it.
func ParseEvent(line string) (event Event, text string, ok bool) {
	at := strings.Index(line, eventPrefix)
	var fields map[string]json.RawMessage
	if at < 0 || json.Unmarshal([]byte(line[at:]), &fields) != nil {
		return Event{}, "", false
	}
	if string(fields["event"]) == `"`+EventMetrics+`"` {
		return metricsEvent(fields), line[at:], true
	}
	if json.Unmarshal([]byte(line[at:]), &event) != nil || event.Kind == "" {
		return Event{}, "", false
	}
	return event, line[at:], true
}

// Kept reports whether an event is stored. Progress and phases are only shown live.
func (e Event) Kept() bool { return e.Kind != EventProgress && e.Kind != EventPhase }

// IsNotable reports whether an event deserves a line of its own.
func (e Event) IsNotable() bool {
	return e.Kind == EventNotice || e.Kind == EventData || e.Kind == EventStart || e.Kind == EventRestart
}

// Failure is the cause that a failure, a restart or a verdict reports.
func (e Event) Failure() Failure {
	return Failure{Rank: e.Rank, Reason: e.Reason, Message: e.Message, Hint: e.Hint, Lines: e.Lines}
}

// RestartEvent reports a restart that no agent made.
func RestartEvent(f Failure, step int, at time.Time) Event {
	return Event{
		Version: 1, Kind: EventRestart, Time: float64(at.UnixMilli()) / 1000, Metric: Metric{Step: step},
		Rank: f.Rank, Reason: f.Reason, Message: f.Message, Hint: f.Hint, Lines: f.Lines,
	}
}

// Apply moves the status on by one event.
func (s *Status) Apply(e Event) {
	s.applyGPU(e)
	switch e.Kind {
	case EventPhase:
		s.Phase = e.Message
	case EventStart:
		if e.Step != s.Step {
			// The run has gone back to a checkpoint, so the last step's figures are out of date.
			s.Loss, s.Reward, s.Leading, s.Best = nil, nil, nil, nil
		}
		s.Step, s.TotalSteps, s.Regrouping = e.Step, e.TotalSteps, false
	case EventProgress:
		s.Phase, s.Step, s.Loss, s.TokensPerSecond, s.SecondsLeft = "", e.Step, &e.Loss, e.TokensPerSecond, e.Left
		s.Leading, s.Best = cmp.Or(e.Leading, s.Leading), cmp.Or(e.Best, s.Best)
		if e.Reward != nil {
			s.Leading = &Figure{"reward", e.Reward}
		}
		if s.Leading != nil && s.Leading.Name == "reward" {
			s.Reward = s.Leading.Value
		}
		s.EvalLoss = cmp.Or(e.EvalLoss, s.EvalLoss)
	case EventMetrics:
		s.EvalLoss = cmp.Or(e.EvalLoss, s.EvalLoss)
		if s.Kind == job.KindScript && !e.Late {
			// One that logs no loss has no progress events.
			s.Step = e.Step
		}
	case EventOutput:
		s.OutputDir = e.Path
	case EventResult:
		s.ModelDir, s.ModelDigest, s.BaseModel = e.Path, e.Digest, e.Base
	case EventCheckpoint:
		s.Step, s.Checkpoint = max(s.Step, e.Step), e.Path
	case EventRestart:
		s.LastRestart, s.Regrouping = new(e.Failure()), s.Kind == job.KindRecipe
	case EventDone:
		s.Step, s.Summary, s.Checkpoint, s.ModelDigest = e.Step, e.Summary, e.Path, e.Digest
		s.EvalLoss, s.Best = cmp.Or(e.Summary.EvalLossAfter, s.EvalLoss), cmp.Or(e.Summary.Best, s.Best)
	}
}

// EventsPath is the file of kept events, one to a line.
func (r Run) EventsPath() string { return filepath.Join(r.Dir, "events.jsonl") }
