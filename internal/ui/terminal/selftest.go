package terminal

import (
	"fmt"
	"strings"

	"tutti.dev/tutti/internal/check/selftest"
	"tutti.dev/tutti/internal/host/textfmt"
)

// Selftest shows a self-test as it goes: each check on Results, and what is under way on Progress.
type Selftest struct {
	Results  Screen
	Progress Progress
}

// Device implements selftest.Observer.
func (s *Selftest) Device(name string) {
	s.Progress.Clear()
	fmt.Fprintln(s.Results, s.Results.paint(bold, "Device:"), textfmt.Plain(name))
}

// Phase implements selftest.Observer.
func (s *Selftest) Phase(message string) {
	p := &s.Progress
	p.Clear()
	// A line that wraps cannot be taken away.
	if p.drawn = p.Terminal && len(message) < p.width() && !strings.Contains(message, "\n"); p.drawn {
		fmt.Fprint(p, textfmt.Plain(message))
	} else if message != "" {
		fmt.Fprintln(p, textfmt.Plain(message))
	}
}

// Notice implements selftest.Observer.
func (s *Selftest) Notice(message string) {
	s.Progress.Clear()
	s.Progress.Notice(message)
}

// Check implements selftest.Observer.
func (s *Selftest) Check(c selftest.Check) {
	s.Progress.Clear()
	color := map[string]string{selftest.Passed: green, selftest.Failed: red, selftest.Skipped: yellow}[c.State]
	text := textfmt.Plain(strings.TrimSuffix(c.Name+": "+c.Detail, ": "))
	state := s.Results.paint(color, fmt.Sprintf("%-8s", c.State))
	fmt.Fprintln(s.Results, state, strings.ReplaceAll(text, "\n", "\n         "))
}

// SelftestTotals closes a self-test.
func (s Screen) SelftestTotals(r selftest.Report) {
	fmt.Fprintf(s, "\n%d passed, %d failed, %d skipped\n",
		r.Count(selftest.Passed), r.Count(selftest.Failed), r.Count(selftest.Skipped))
}
