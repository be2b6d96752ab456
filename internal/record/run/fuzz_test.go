package run

import (
	"strings"
	"testing"
)

// Any line of a user's script reaches these parsers.
func FuzzOutput(f *testing.F) {
	f.Add(`[rank-0] 50%` + eventPrefix + `1,"event":"metrics","step":3,"loss":1.5}`)
	f.Add(`[] ` + eventPrefix + `1,"event":"restart"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if line := ParseLine(text, "none"); line.Text != text && line.String() != text {
			t.Fatalf("%q became %q", text, line)
		}
		if event, kept, ok := ParseEvent(text); ok {
			if !strings.HasSuffix(text, kept) {
				t.Fatalf("%q is not from %q", kept, text)
			}
			new(Status).Apply(event)
			Metrics([]Event{event})
		}
	})
}
