// Package selftest gathers the checks that the trainer makes of a machine, and judges them.
package selftest

import (
	"cmp"
	"fmt"
	"strings"

	"tutti.dev/tutti/internal/record/run"
)

// The states of a check.
const (
	Passed  = "passed"
	Failed  = "failed"
	Skipped = "skipped"
)

const (
	// wholeTest names the check that stands for a self-test which did not end as it should.
	wholeTest = "selftest"
	linesKept = 8
)

// Report is the output of `tutti selftest -o json`, so its fields are a contract.
type Report struct {
	Device string  `json:"device"`
	Checks []Check `json:"checks"`
}

// Check is one thing that was tried, or that could not be.
type Check struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Detail string `json:"detail"`
}

// Count returns the number of checks in a state.
func (r Report) Count(state string) (n int) {
	for _, check := range r.Checks {
		if check.State == state {
			n++
		}
	}
	return n
}

// Observer is told of a self-test's progress.
type Observer interface {
	Device(name string)
	Phase(message string)
	Notice(message string)
	Check(Check)
}

// Collector makes a report of the output of one self-test.
type Collector struct {
	Observer Observer

	report Report
	// cause and logTail are what was printed since the last check.
	cause   string
	logTail []string
}

// Line takes a line of output.
func (c *Collector) Line(line string) {
	e, _, isEvent := run.ParseEvent(line)
	if !isEvent {
		if line = strings.TrimSpace(line); line != "" {
			c.logTail = append(c.logTail[max(0, len(c.logTail)+1-linesKept):], fmt.Sprintf("%.300s", line))
		}
		return
	}
	switch e.Kind {
	case run.EventDevice:
		c.report.Device = e.Message
		c.Observer.Device(e.Message)
	case run.EventPhase:
		c.Observer.Phase(e.Message)
	case run.EventNotice:
		c.Observer.Notice(e.Message)
	case run.EventFailure, run.EventVerdict:
		c.cause = strings.TrimSpace(e.Message + "\n" + e.Hint)
	case run.EventCheck:
		if e.State != Passed && e.State != Skipped {
			e.State = Failed
		}
		c.add(Check{Name: e.Name, State: e.State, Detail: e.Detail})
	}
}

func (c *Collector) add(check Check) {
	c.report.Checks = append(c.report.Checks, check)
	c.cause, c.logTail = "", nil
	c.Observer.Check(check)
}

// Exited completes the report of a process that has ended. how says that in words, such as "exit code 1".
func (c *Collector) Exited(code int, how string) Report {
	const someFailed = 1
	switch {
	case code == 0 && c.report.Count(Passed)+c.report.Count(Failed) == 0:
		return c.Abort("it ended without having checked anything")
	case code == 0, code == someFailed && c.report.Count(Failed) > 0 && c.cause == "":
		return c.report
	}
	return c.Abort("it ended early (" + how + ")")
}

// Abort completes the report of a self-test that did not reach its end, which is a failure whatever has passed.
func (c *Collector) Abort(why string) Report {
	detail := why + "\n" + cmp.Or(c.cause, strings.Join(c.logTail, "\n"))
	c.add(Check{Name: wholeTest, State: Failed, Detail: strings.TrimSpace(detail)})
	return c.report
}
