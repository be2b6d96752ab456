package terminal

import (
	"fmt"
	"strings"
	"time"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/record/run"
)

const (
	barWidth = 24
	// logEvery spaces out the bar's lines where it cannot be redrawn.
	logEvery    = 5 * time.Second
	redrawEvery = 100 * time.Millisecond
)

// Progress shows a run's phases and its bar, with other lines scrolling above.
type Progress struct {
	Screen
	drawn      bool
	phase      string
	phaseSince time.Time
	step       int
	loggedAt   time.Time
	updatedAt  time.Time
}

// Clear takes the bar away, so that something else can be written.
func (p *Progress) Clear() {
	if p.drawn {
		fmt.Fprint(p, "\r\x1b[K")
		p.drawn = false
	}
}

// Show brings the display up to date.
func (p *Progress) Show(s run.Status, now time.Time) {
	if s.Waiting != nil {
		s.Phase, s.Loss = textfmt.Plain(strings.TrimSpace("Waiting: "+s.Waiting.Message+" "+s.Waiting.Hint)), nil
	} else if s.Phase == "" && s.Loss == nil {
		s.Phase = "Starting"
	}
	newPhase := s.Phase != p.phase
	if newPhase {
		p.phase, p.phaseSince = s.Phase, now
	}
	if p.Terminal && s.Waiting != nil {
		// The reason is too long for a line that is redrawn.
		if newPhase {
			p.Clear()
			fmt.Fprintln(p, s.Phase)
		}
		s.Phase = "Waiting"
	}
	if p.Terminal {
		p.redraw(s, now)
		return
	}
	if s.Loss != nil && s.Step != p.step && (now.Sub(p.loggedAt) >= logEvery || s.Step == s.TotalSteps) {
		p.step, p.loggedAt = s.Step, now
		fmt.Fprintln(p, bar(s, barWidth))
	}
	if newPhase && s.Loss == nil && !s.State.Stopped() {
		fmt.Fprintln(p, s.Phase)
	}
}

// Update implements progress.Meter.
func (p *Progress) Update(line func() string) {
	every := logEvery
	if p.Terminal {
		every = redrawEvery
	}
	if time.Since(p.updatedAt) < every {
		return
	}
	p.updatedAt = time.Now()
	if p.drawn = p.Terminal; p.drawn {
		// With wrapping off, a long line can still be redrawn.
		fmt.Fprintf(p, "\r\x1b[?7l%s\x1b[K\x1b[?7h", line())
	} else {
		fmt.Fprintln(p, line())
	}
}

// Activity shows what a command is doing. Where a line cannot be redrawn, a count after a colon is shown now and then.
func (p *Progress) Activity(text string) {
	kind, _, _ := strings.Cut(text, ":")
	switch now := time.Now(); {
	case p.Terminal:
		fmt.Fprintf(p, "\r%.*s\x1b[K", p.width()-1, textfmt.Plain(text))
		p.drawn = true
	case kind != p.phase || now.Sub(p.loggedAt) >= logEvery:
		p.phase, p.loggedAt = kind, now
		fmt.Fprintln(p, textfmt.Plain(text))
	}
}

func (p *Progress) redraw(s run.Status, now time.Time) {
	line := fmt.Sprintf("%s (%s)", s.Phase, duration(now.Sub(p.phaseSince)))
	if s.Loss != nil {
		line = strings.TrimSpace(bar(s, min(barWidth, max(5, p.width()-66))) + "  " + strings.ToLower(s.Phase))
	}
	// A line that wraps cannot be redrawn.
	fmt.Fprintf(p, "\r%.*s\x1b[K", p.width()-1, line)
	p.drawn = true
	if s.State.Stopped() && s.Loss != nil {
		fmt.Fprintln(p)
		p.drawn = false
	}
}

func bar(s run.Status, width int) string {
	done := min(width, width*s.Step/max(1, s.TotalSteps))
	figure := fmt.Sprintf("loss %.4f", *s.Loss)
	if s.Leading != nil {
		figure = textfmt.Plain(s.Leading.Name) + " " + optional(s.Leading.Value)
	}
	if s.Kind == job.KindScript {
		// A script need not say how fast it is, or how long.
		return fmt.Sprintf("step %s  %s", steps(s), figure)
	}
	return fmt.Sprintf("%s%s  step %d/%d  %s  %s tok/s  %s left", strings.Repeat("█", done), strings.Repeat("░",
		width-done), s.Step, s.TotalSteps, figure, count(int(s.TokensPerSecond)), seconds(s.SecondsLeft))
}

// Event writes the events that deserve a line of their own.
func (p *Progress) Event(e run.Event) {
	switch {
	case e.Kind == run.EventNotice:
		p.Clear()
		p.Notice(e.Message)
	case e.Kind == run.EventRestart:
		p.Clear()
		p.Notice("restarting after " + e.Failure().String())
	case e.Data != nil:
		p.Clear()
		fmt.Fprintln(p, DataReport(*e.Data))
	case e.Setup != nil:
		p.Clear()
		s := e.Setup
		fmt.Fprintf(p, "Training %s of %s parameters on %s (%s, %s): %s with a global batch of %s\n",
			count(s.TrainedParameters), count(s.Parameters), plural(s.Ranks, "rank"), s.Device, s.Strategy,
			plural(e.TotalSteps, "step"), count(s.GlobalBatch))
		if line := deviceLine(*s); line != "" {
			fmt.Fprintln(p, line)
		}
	}
}
