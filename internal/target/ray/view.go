package ray

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/diagnose"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// Events that only a Ray job's driver sends.
const (
	eventWaiting = "waiting"
	// eventPlaced has the first node's address as its message, and the agent's folder there as its path.
	eventPlaced = "placed"
	eventEnded  = "ended"

	driverStream = "driver"
)

// launch is a snapshot of one Ray job.
type launch struct {
	info
	record
	lines  []run.Line
	events []run.Event
}

// read takes the log from the launch's marker on, because Ray adds to that of an earlier job of the same name.
func (l *launch) read(log string) {
	at := strings.Index(log, l.marker())
	if at < 0 {
		return
	}
	_, log, _ = strings.Cut(log[at:], "\n")
	for text := range strings.Lines(log) {
		text, whole := strings.CutSuffix(text, "\n")
		if !whole && !l.over() || strings.HasSuffix(text, " "+l.marker()) {
			continue
		}
		event, _, isEvent := run.ParseEvent(text)
		if isEvent {
			l.events = append(l.events, diagnose.Event(event))
		}
		if !isEvent || event.Kept() {
			l.lines = append(l.lines, run.ParseLine(text, driverStream))
		}
	}
}

// view is a snapshot of all launches of a run, oldest first.
type view []*launch

func (v view) last() *launch { return v[len(v)-1] }

func (v view) events(keep func(run.Event) bool) (events []run.Event) {
	for _, l := range v {
		for _, e := range l.events {
			if keep(e) {
				events = append(events, e)
			}
		}
	}
	return events
}

func (v view) latest(kind string) (found run.Event) {
	if all := v.events(func(e run.Event) bool { return e.Kind == kind }); len(all) > 0 {
		return all[len(all)-1]
	}
	return found
}

func (v view) status() run.Status {
	l := v.last()
	s := run.Status{
		Format:      run.Format,
		Name:        l.Job.Name,
		Target:      target.Ray,
		Kind:        l.Job.Kind,
		Created:     l.Created,
		Attempt:     len(v) - 1,
		OutputDir:   l.OutputDir,
		ModelDir:    l.ModelDir,
		IdleSeconds: l.Pauses.Seconds,
	}
	for _, earlier := range v[:len(v)-1] {
		earlier.applyTo(&s)
	}
	l.applyTo(&s)
	s.Attempt += s.Restarts
	if placed := v.latest(eventPlaced); placed.Path != "" && s.Kind == job.KindRecipe && s.OutputDir == "" {
		s.OutputDir = placed.Message + ":" + path.Join(placed.Path, ownOutput)
		s.ModelDir = cmp.Or(s.ModelDir, s.OutputDir)
	}
	if s.Kind == job.KindScript && s.OutputDir != "" {
		s.OutputDir = v.latest(eventPlaced).Message + ":" + s.OutputDir
		if s.ModelDir != "" {
			s.ModelDir = s.OutputDir
		}
	}
	if inside, own := strings.CutPrefix(s.Checkpoint, ownOutput+"/"); own && l.OutputDir == "" {
		s.Checkpoint = s.OutputDir + "/" + inside
	} else if own {
		// Only the mirror has it, and only until the run has succeeded.
		s.Checkpoint = ""
	}
	if l.settle(&s); s.State.Stopped() {
		s.Phase, s.SecondsLeft, s.Waiting, s.Finished = "", 0, nil, time.UnixMilli(l.Ended).UTC()
	}
	for _, name := range l.Plan.Replicas {
		s.Replicas = append(s.Replicas, run.Replica{Name: name, State: s.State})
	}
	return s
}

func (l *launch) applyTo(s *run.Status) {
	s.State, s.Phase, s.Failure, s.Waiting, s.Regrouping = run.Starting, "", nil, nil, false
	for _, e := range l.events {
		switch s.Apply(e); e.Kind {
		case eventWaiting:
			if s.Waiting = (&run.Failure{Reason: "Queued", Message: e.Message}); !s.Regrouping {
				s.State = run.Queued
			}
		case eventPlaced:
			s.State, s.Waiting = run.Running, nil
		case run.EventPhase:
			if s.State == run.Queued {
				s.State, s.Waiting = run.Starting, nil
			}
		case run.EventRestart:
			s.Restarts++
		case run.EventVerdict:
			s.Failure = cmp.Or(s.Failure, new(e.Failure()))
		}
	}
}

// settle lets what Ray says of the job overrule what its events said.
func (l *launch) settle(s *run.Status) {
	verdict := s.Failure
	s.Failure = nil
	switch ended := slices.ContainsFunc(l.events, func(e run.Event) bool { return e.Kind == eventEnded }); {
	case l.Status == statusSucceeded || l.over() && ended:
		s.State = run.Succeeded
	case l.Status == statusStopped && verdict == nil:
		s.State = run.Suspended
	case l.over():
		s.State, s.Failure = run.Failed, cmp.Or(verdict, l.driverFailure())
	case s.Regrouping:
		s.State = run.Restarting
	}
}

func (l *launch) driverFailure() *run.Failure {
	said := strings.Split(strings.TrimSpace(l.Message), "\n")
	message, _, _ := strings.Cut(said[0], ", last available logs")
	f := run.Failure{Reason: "DriverFailed", Message: message, Hint: "Go on with `tutti resume " + l.Job.Name + "`."}
	if len(l.events) == 0 && len(said) > 1 {
		f.Message = message + ": " + said[len(said)-1]
		f.Hint = "The python3 on the PATH of Ray's head must be the one that runs Ray."
	}
	return &f
}
