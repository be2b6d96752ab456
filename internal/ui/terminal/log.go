package terminal

import (
	"regexp"
	"strings"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/run"
)

// escapeCode matches a terminal's control sequences, such as colours, and its commands, such as a window's title.
var escapeCode = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))`)

// LogLine makes plain text of a run's output. Each state of a progress bar is kept, since one may be an event.
func LogLine(line run.Line) run.Line {
	text := strings.Trim(escapeCode.ReplaceAllString(line.Text, ""), "\r")
	return run.Line{Stream: textfmt.Plain(line.Stream), Text: textfmt.Plain(strings.ReplaceAll(text, "\r", " "))}
}
