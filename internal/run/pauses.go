package run

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"time"
)

// A job on a cluster has little room for them.
const pausesKept = 20

// Pauses are the times that a run stood suspended or failed, which resuming erases from its status.
type Pauses struct {
	Seconds float64 `json:"seconds"`
	// Events are the latest of EventResume.
	Events []Event `json:"events"`
}

// Add notes how a run at rest stands, as it is resumed.
func (p *Pauses) Add(status Status, now time.Time) {
	since := cmp.Or(status.Finished, now)
	cause := *cmp.Or(status.Failure, new(Failure))
	cause.Lines = nil
	e := RestartEvent(cause, status.Step, since)
	e.Kind, e.State = EventResume, string(status.State)
	p.Seconds += max(0, now.Sub(since).Seconds())
	p.Events = append(p.Events[max(0, len(p.Events)+1-pausesKept):], e)
}

// Among returns a run's events with each pause in its place.
func (p Pauses) Among(events []Event) []Event {
	for _, pause := range p.Events {
		events = InsertByTime(events, pause)
	}
	return events
}

// InsertByTime adds an event that no rank has reported.
func InsertByTime(events []Event, e Event) []Event {
	at := len(events)
	for at > 0 && events[at-1].Time > e.Time {
		at--
	}
	return slices.Insert(events, at, e)
}

// RecordResume keeps the pause of a run on this machine among its events.
func (r Run) RecordResume(status *Status) error {
	var pause Pauses
	pause.Add(*status, time.Now())
	status.IdleSeconds += pause.Seconds
	if status.Failure != nil {
		pause.Events[0].Lines = status.Failure.Lines
	}
	file, err := os.OpenFile(r.EventsPath(), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(pause.Events[0]), file.Close())
}
