package terminal

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/check"
	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/recipe/document"
)

// Check writes what `tutti check` found.
func (s Screen) Check(r check.Report) {
	for _, f := range r.Findings {
		line := fmt.Sprintf("%s: %s [%s]", f.Severity, f.Message, f.Rule)
		if f.File != "" {
			line = document.Problem{File: f.File, Line: f.Line, Message: line}.Error()
		}
		fmt.Fprintln(s, textfmt.Plain(line))
	}
	if r.Data != nil {
		fmt.Fprintln(s, DataReport(*r.Data))
	}
	if r.Memory != nil {
		fmt.Fprintf(s, "Layout: %s; %s.\n", r.Layout.Summary, r.Layout.Reason)
		s.memory(r.Memory)
		s.hours(r.Hours)
	} else if len(r.Findings) == 0 {
		fmt.Fprintln(s, "No mistakes found.")
	}
}

func (s Screen) memory(m *check.Memory) {
	device, ranks := strings.ToUpper(m.Device), "one rank"
	if m.Ranks > 1 {
		ranks = fmt.Sprintf("each of %d ranks", m.Ranks)
	}
	fmt.Fprintf(s, "Estimated %s memory of %s, training %s of %s parameters on up to %d tokens at once:\n",
		device, ranks, rounded(m.Trained), rounded(m.Parameters), m.Tokens)
	for _, part := range []struct {
		name  string
		bytes int64
	}{
		{"weights", m.Parts.Weights}, {"gradients", m.Parts.Gradients}, {"optimizer", m.Parts.Optimizer},
		{"activations", m.Parts.Activations}, {"buffers", m.Parts.Buffers}, {"runtime", m.Parts.Runtime}, {"peak",
			m.Peak},
	} {
		fmt.Fprintf(s, "  %-12s%11s\n", part.name, textfmt.Size(part.bytes))
	}
	switch {
	case m.Fits == nil:
		fmt.Fprintf(s, "Give --device-memory to learn whether that fits your %s.\n", device)
	case *m.Fits && m.Peak > m.Available/10*9:
		fmt.Fprintf(s, "That fits in %s, but by less than the estimate may be off.\n", textfmt.Size(m.Available))
	case *m.Fits:
		fmt.Fprintf(s, "That fits in %s.\n", textfmt.Size(m.Available))
	case len(m.Suggestions) == 0:
		fmt.Fprintf(s, "That does not fit in %s, and no setting makes it: use a smaller model, or a larger device.\n",
			textfmt.Size(m.Available))
	default:
		fmt.Fprintf(s, "That does not fit in %s. Any of these would:\n", textfmt.Size(m.Available))
	}
	for _, change := range m.Suggestions {
		fmt.Fprintf(s, "  %s\n      %s; %s\n", change.Flags, textfmt.Size(change.Peak), change.Cost)
	}
	fmt.Fprintf(
		s,
		"As it stands, the run takes %s of host memory on each node, and %s of disk, with checkpoints of %s.\n",
		textfmt.Size(m.Host),
		textfmt.Size(m.Disk),
		textfmt.Size(m.Checkpoint),
	)
}

func (s Screen) hours(h *check.Hours) {
	if h == nil {
		return
	}
	number := func(hours float64) string {
		return strconv.FormatFloat(hours, 'f', min(4, max(0, 1-int(math.Floor(math.Log10(hours))))), 64)
	}
	fmt.Fprintf(s, "Training should take %s to %s hours, or %s to %s GPU hours: %s.\n",
		number(h.Low), number(h.High), number(h.GPULow), number(h.GPUHigh), textfmt.Plain(h.Basis))
}

func rounded(count int64) string {
	if count >= 1e9 {
		return fmt.Sprintf("%.1fB", float64(count)/1e9)
	}
	return fmt.Sprintf("%.1fM", float64(count)/1e6)
}
