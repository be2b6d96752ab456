package stage

import (
	"fmt"
	"strings"
	"time"

	"tutti.dev/tutti/internal/ui/terminal"
)

const barWidth = 16

// Bar shows a copy's progress: redrawn on a terminal, and else a line every few seconds. Quick copies show nothing.
type Bar struct {
	screen       terminal.Screen
	title        string
	since, shown time.Time
	drawn        bool
}

// NewBar starts the clock. Its Show is for Options.Progress.
func NewBar(screen terminal.Screen, title string) *Bar {
	return &Bar{screen: screen, title: terminal.Plain(title), since: time.Now(), shown: time.Now()}
}

// Show brings the bar up to date.
func (b *Bar) Show(p Progress) {
	every := 5 * time.Second
	if b.screen.Terminal {
		every = 100 * time.Millisecond
	}
	if time.Since(b.shown) < every {
		return
	}
	b.shown = time.Now()
	line := strings.TrimSpace(b.title + " " + p.line(time.Since(b.since)))
	if b.drawn = b.screen.Terminal; b.drawn {
		// With wrapping off, a long line can still be redrawn.
		fmt.Fprintf(b.screen, "\r\x1b[?7l%s\x1b[K\x1b[?7h", line)
	} else {
		fmt.Fprintln(b.screen, line)
	}
}

// Clear takes the bar away.
func (b *Bar) Clear() {
	if b.drawn {
		fmt.Fprint(b.screen, "\r\x1b[K")
		b.drawn = false
	}
}

func (p Progress) line(elapsed time.Duration) string {
	rate := float64(p.Moved) / elapsed.Seconds()
	if p.Bytes > p.TotalBytes {
		return fmt.Sprintf("%s  %s/s", Size(p.Bytes), Size(int64(rate)))
	}
	done := int(barWidth * p.Bytes / max(1, p.TotalBytes))
	line := fmt.Sprintf("%s%s  %s of %s  %d/%d files", strings.Repeat("█", done), strings.Repeat("░", barWidth-done),
		Size(p.Bytes), Size(p.TotalBytes), p.Files, p.TotalFiles)
	if rate > 0 {
		line += fmt.Sprintf("  %s/s  %s left", Size(int64(rate)), time.Duration(float64(p.TotalBytes-p.Bytes)/rate)*time.Second)
	}
	return line
}

// String sums up a finished copy.
func (p Progress) String() string {
	noun := "files"
	if p.Files-p.Skipped == 1 {
		noun = "file"
	}
	text := fmt.Sprintf("Copied %d %s (%s)", p.Files-p.Skipped, noun, Size(p.Moved))
	if p.Skipped > 0 {
		text += fmt.Sprintf("; %d already there", p.Skipped)
	}
	return text
}

// Size puts a number of bytes into binary units.
func Size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}
