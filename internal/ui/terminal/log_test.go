package terminal

import (
	"testing"

	"tutti.dev/tutti/internal/record/run"
)

func TestALogCannotSteerTheTerminal(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[1;31mred\x1b[0m\tplain": "red\tplain",
		"\x1b]0;title\x07\x1b[2Jtext": "text",
		"\r10%\r20%":                  "10% 20%",
		"\x1bc\u009b":                 "\uFFFDc\uFFFD",
	} {
		if got := LogLine(run.Line{Text: text}).Text; got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
