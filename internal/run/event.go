package run

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
)

// eventPrefix starts every event, with the version of their format (trainer/tutti_trainer/events.py).
const eventPrefix = `{"tutti":`

// Event is one line of the progress channel. Which fields are set depends on Kind.
type Event struct {
	Version int     `json:"tutti"`
	Kind    string  `json:"event"`
	Time    float64 `json:"time"`
	Message string  `json:"message,omitempty"`

	Metric
	TotalSteps int     `json:"total_steps,omitempty"`
	Left       float64 `json:"seconds_left,omitempty"`
	Path       string  `json:"path,omitempty"`

	Rank   *int   `json:"rank,omitempty"`
	Reason string `json:"reason,omitempty"`
	Hint   string `json:"hint,omitempty"`

	Data    *DataReport `json:"data,omitempty"`
	Setup   *Setup      `json:"setup,omitempty"`
	Summary Summary     `json:"summary,omitzero"`

	Stretches []Stretch `json:"stretches,omitempty"`
	Tokens    int       `json:"tokens,omitempty"`
	Cut       bool      `json:"cut,omitempty"`
}

// The kinds of event.
const (
	EventNotice     = "notice"
	EventPhase      = "phase"
	EventData       = "data"
	EventStart      = "start"
	EventProgress   = "progress"
	EventMetrics    = "metrics"
	EventCheckpoint = "checkpoint"
	EventDone       = "done"
	EventFailure    = "failure"
	EventExample    = "example"
	EventReady      = "ready"
	EventText       = "text"
	EventAnswer     = "answer"
)

// Metric is one entry of `tutti metrics -o json`, so its fields are a contract.
type Metric struct {
	Step            int      `json:"step"`
	Epoch           float64  `json:"epoch"`
	Loss            float64  `json:"loss"`
	LearningRate    float64  `json:"learning_rate"`
	GradNorm        float64  `json:"grad_norm"`
	TokensPerSecond float64  `json:"tokens_per_second"`
	EvalLoss        *float64 `json:"eval_loss,omitempty"`
}

// DataReport accounts for the training data.
type DataReport struct {
	Shape           string `json:"shape"`
	Rows            int    `json:"rows"`
	Tokens          int    `json:"tokens"`
	TrainedTokens   int    `json:"trained_tokens"`
	Longest         int    `json:"longest"`
	TruncatedRows   int    `json:"truncated_rows"`
	TruncatedTokens int    `json:"truncated_tokens"`
	SplitRows       int    `json:"split_rows"`
	DroppedRows     int    `json:"dropped_rows"`
	EmptyRows       int    `json:"empty_rows"`
	EvalRows        int    `json:"eval_rows"`
}

// Setup describes how the model was spread over the ranks.
type Setup struct {
	Ranks             int    `json:"ranks"`
	Strategy          string `json:"strategy"`
	Device            string `json:"device"`
	GlobalBatch       int    `json:"global_batch"`
	Parameters        int    `json:"parameters"`
	TrainedParameters int    `json:"trained_parameters"`
}

// Stretch is a part of an example whose tokens all train, or all do not.
type Stretch struct {
	Text    string `json:"text"`
	Trained bool   `json:"trained"`
}

// ParseEvent finds an event in a line of output, which a progress bar may have left unfinished before it.
func ParseEvent(line string) (event Event, text string, ok bool) {
	at := strings.Index(line, eventPrefix)
	if at < 0 || json.Unmarshal([]byte(line[at:]), &event) != nil || event.Kind == "" {
		return Event{}, "", false
	}
	return event, line[at:], true
}

// Kept reports whether an event matters to more than someone who is watching.
func (e Event) Kept() bool { return e.Kind != EventProgress && e.Kind != EventPhase }

// Apply moves the status on by one event.
func (s *Status) Apply(e Event) {
	switch e.Kind {
	case EventPhase:
		s.Phase = e.Message
	case EventStart:
		s.Step, s.TotalSteps = e.Step, e.TotalSteps
	case EventProgress:
		s.Phase, s.Step, s.Loss, s.TokensPerSecond, s.SecondsLeft = "", e.Step, &e.Loss, e.TokensPerSecond, e.Left
	case EventCheckpoint:
		s.Step, s.Checkpoint = e.Step, e.Path
	case EventDone:
		s.Step, s.Summary = e.Step, e.Summary
	}
}

// EventsPath is the file of kept events, one to a line.
func (r Run) EventsPath() string { return filepath.Join(r.Dir, "events.jsonl") }

// Metrics returns one entry per logged step. Steps that a resumed run took again count once.
func (r Run) Metrics() ([]Metric, error) {
	metrics := []Metric{}
	err := NewTail(r.EventsPath()).Read(func(line string) {
		switch e, _, _ := ParseEvent(line); e.Kind {
		case EventStart:
			metrics = slices.DeleteFunc(metrics, func(m Metric) bool { return m.Step > e.Step })
		case EventMetrics:
			metrics = append(metrics, e.Metric)
		}
	})
	return metrics, err
}
