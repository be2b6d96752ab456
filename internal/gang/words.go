package gang

import (
	"slices"
	"strings"

	"tutti.dev/tutti/trainer"
)

// Echo reports whether a replica's last words only complain of a lost peer.
func Echo(words string) bool {
	return trainer.LostPeer.MatchString(words)
}

// IsTorchrunSummary reports whether the end of a log is torchrun's account of a failed child, which pushes the
// child's own error some fifty lines up.
func IsTorchrunSummary(text string) bool {
	return strings.Contains(text, "Root Cause (first observed failure)")
}

// LastWords returns a log without torchrun's summary at its end.
func LastWords(log string) string {
	const verdict = "failed (exitcode: "
	lines := strings.Split(log, "\n")
	for i, line := range slices.Backward(lines) {
		if _, rest, ok := strings.Cut(line, verdict); ok {
			lines = slices.DeleteFunc(lines[:i], func(l string) bool { return strings.Contains(l, " closing signal SIG") })
			// A child that was killed had no say, so the signal is all there is to know.
			if strings.HasPrefix(rest, "-") {
				lines = append(lines, "torchrun: a process "+verdict+rest)
			}
			break
		}
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}
