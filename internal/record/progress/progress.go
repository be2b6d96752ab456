// Package progress is how packages tell the user what they are doing, without knowing the terminal.
package progress

import (
	"fmt"
	"io"
	"time"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/run"
)

// Reporter receives all that a command says besides its result. Package cli supplies one that writes to stderr.
type Reporter interface {
	// Log takes lines of text, and the output of subprocesses.
	Log() io.Writer
	// Notice tells of something that tutti did otherwise than asked.
	Notice(message string)
	// Meter starts a status line.
	Meter() Meter
}

// Meter is a status line, whose every state replaces the one before.
type Meter interface {
	// Update offers a new state. line is called only when it is time to show one, so quick work shows nothing.
	Update(line func() string)
	// Show offers a run's status as the new state.
	Show(status run.Status, now time.Time)
	// Clear takes the line away, so that something else can be written.
	Clear()
}

// Lines is a Reporter that writes the log and notices as plain lines, and shows no meters.
type Lines struct{ To io.Writer }

// Discard reports nothing.
var Discard Reporter = Lines{To: io.Discard}

// Log implements Reporter.
func (l Lines) Log() io.Writer { return l.To }

// Notice implements Reporter.
func (l Lines) Notice(message string) { fmt.Fprintln(l.To, "notice:", textfmt.Plain(message)) }

// Meter implements Reporter.
func (Lines) Meter() Meter { return noMeter{} }

type noMeter struct{}

func (noMeter) Update(func() string)       {}
func (noMeter) Show(run.Status, time.Time) {}
func (noMeter) Clear()                     {}
