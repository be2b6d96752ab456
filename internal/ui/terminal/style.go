// Package terminal puts runs into words, tables and progress bars.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/term"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/progress"
)

// Screen is a stream, and what it can show.
type Screen struct {
	io.Writer
	// Terminal allows redrawing a line.
	Terminal bool
	color    bool
	fd       int
}

// NewScreen finds out whether w is a terminal, and honours NO_COLOR.
func NewScreen(w io.Writer) Screen {
	s := Screen{Writer: w}
	if file, ok := w.(*os.File); ok {
		s.fd = int(file.Fd())
		s.Terminal = term.IsTerminal(s.fd) && os.Getenv("TERM") != "dumb"
	}
	s.color = s.Terminal && os.Getenv("NO_COLOR") == ""
	return s
}

func (s Screen) width() int {
	if width, _, err := term.GetSize(s.fd); s.Terminal && err == nil && width > 0 {
		return width
	}
	return 100
}

// SGR codes.
const (
	bold   = "1"
	dim    = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
)

func (s Screen) paint(code, text string) string {
	if !s.color {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Log implements progress.Reporter. It is the bare stream, so that a subprocess sees whether that is a terminal.
func (s Screen) Log() io.Writer { return s.Writer }

// Meter implements progress.Reporter.
func (s Screen) Meter() progress.Meter { return &Progress{Screen: s, updatedAt: time.Now()} }

// Notice implements progress.Reporter.
func (s Screen) Notice(message string) {
	fmt.Fprintln(s, s.paint(yellow, "notice:"), textfmt.Plain(message))
}

func count(n int) string {
	text := strconv.Itoa(n)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}

func duration(d time.Duration) string {
	switch d = d.Round(time.Second); {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd", int(d.Hours()/24))
	case d >= time.Hour:
		return fmt.Sprintf("%dh%02dm", int(d.Hours()), int(d.Minutes())%60)
	case d >= time.Minute:
		return fmt.Sprintf("%dm%02ds", int(d.Minutes()), int(d.Seconds())%60)
	}
	return d.String()
}

func seconds(s float64) string { return duration(time.Duration(s * float64(time.Second))) }
