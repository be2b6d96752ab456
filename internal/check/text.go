package check

import (
	"fmt"
	"io"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/ui/terminal"
)

// Write puts the report into words.
func (r Report) Write(w io.Writer) {
	for _, f := range r.Findings {
		line := fmt.Sprintf("%s: %s [%s]", f.Severity, f.Message, f.Rule)
		if f.File != "" {
			line = document.Problem{File: f.File, Line: f.Line, Message: line}.Error()
		}
		fmt.Fprintln(w, terminal.Plain(line))
	}
	if r.Data != nil {
		fmt.Fprintln(w, terminal.DataReport(*r.Data))
	}
	if r.Memory != nil {
		r.Memory.write(w)
	} else if len(r.Findings) == 0 {
		fmt.Fprintln(w, "No mistakes found.")
	}
}

func (m *Memory) write(w io.Writer) {
	device, ranks := strings.ToUpper(m.Device), "one rank"
	if m.Ranks > 1 {
		ranks = fmt.Sprintf("each of %d ranks", m.Ranks)
	}
	fmt.Fprintf(w, "Estimated %s memory of %s, training %s of %s parameters on up to %d tokens at once:\n",
		device, ranks, rounded(m.Trained), rounded(m.Parameters), m.Tokens)
	for _, part := range []struct {
		name  string
		bytes int64
	}{
		{"weights", m.Parts.Weights}, {"gradients", m.Parts.Gradients}, {"optimizer", m.Parts.Optimizer},
		{"activations", m.Parts.Activations}, {"buffers", m.Parts.Buffers}, {"runtime", m.Parts.Runtime}, {"peak", m.Peak},
	} {
		fmt.Fprintf(w, "  %-12s%11s\n", part.name, stage.Size(part.bytes))
	}
	switch {
	case m.Fits == nil:
		fmt.Fprintf(w, "Give --device-memory to learn whether that fits your %s.\n", device)
	case *m.Fits && m.Peak > m.Available/5*4:
		fmt.Fprintf(w, "That fits in %s, but by less than the estimate may be off.\n", stage.Size(m.Available))
	case *m.Fits:
		fmt.Fprintf(w, "That fits in %s.\n", stage.Size(m.Available))
	case len(m.Suggestions) == 0:
		fmt.Fprintf(w, "That does not fit in %s, and no setting makes it: use a smaller model, or a larger device.\n", stage.Size(m.Available))
	default:
		fmt.Fprintf(w, "That does not fit in %s. Any of these would:\n", stage.Size(m.Available))
	}
	for _, s := range m.Suggestions {
		fmt.Fprintf(w, "  %s\n      %s; %s\n", s.Flags, stage.Size(s.Peak), s.Cost)
	}
}

func rounded(count int64) string {
	if count >= 1e9 {
		return fmt.Sprintf("%.1fB", float64(count)/1e9)
	}
	return fmt.Sprintf("%.1fM", float64(count)/1e6)
}
