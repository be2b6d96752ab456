package terminal

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/term"
)

// Live is a table that is drawn again in place. Where that cannot be done, it writes the lines that have changed.
type Live struct {
	Screen
	shown []string
	drawn int
	said  map[string]bool
}

// Show brings the table up to date.
func (l *Live) Show(table string) {
	lines := strings.Split(strings.TrimRight(table, "\n"), "\n")
	// What scrolls out of sight cannot be drawn again.
	if _, height, err := term.GetSize(l.fd); l.Terminal && err == nil && len(lines) < height {
		l.Clear()
		for _, line := range lines {
			fmt.Fprintf(l.Screen, "%.*s\n", l.width()-1, line)
		}
		l.drawn = len(lines)
		return
	}
	var now []string
	for _, line := range lines {
		words := strings.Join(strings.Fields(line), " ")
		if now = append(now, words); !slices.Contains(l.shown, words) {
			fmt.Fprintln(l.Screen, line)
		}
	}
	l.shown = now
}

// Clear takes the table away.
func (l *Live) Clear() {
	if l.drawn > 0 {
		fmt.Fprintf(l.Screen, "\r\x1b[%dA\x1b[J", l.drawn)
		l.drawn = 0
	}
}

// Above returns a screen for notices, which shows each once however many of the table's rows give it.
func (l *Live) Above() Screen { return Screen{Writer: above{l}, color: l.color} }

type above struct{ *Live }

func (a above) Write(text []byte) (int, error) {
	if a.said[string(text)] {
		return len(text), nil
	}
	if a.said == nil {
		a.said = map[string]bool{}
	}
	a.said[string(text)] = true
	a.Clear()
	return a.Screen.Write(text)
}
