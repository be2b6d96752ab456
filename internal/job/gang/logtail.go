package gang

import (
	"slices"
	"strings"

	"tutti.dev/tutti/trainer"
)

// IsConsequence reports whether the tail of a replica's log only says that a peer has gone, or that it was stopped.
func IsConsequence(logTail string) bool {
	return trainer.Consequence.MatchString(logTail)
}

// IsTorchrunSummary reports whether the end of a log is torchrun's account of a failed child, which pushes the
// child's own error some fifty lines up.
func IsTorchrunSummary(text string) bool {
	return strings.Contains(text, "Root Cause (first observed failure)")
}

// TrimTorchrunSummary returns a log without torchrun's summary at its end.
func TrimTorchrunSummary(log string) string {
	lines := strings.Split(log, "\n")
	for i, line := range slices.Backward(lines) {
		exit := trainer.TorchrunExit.FindStringSubmatch(line)
		if exit == nil {
			continue
		}
		lines = slices.DeleteFunc(lines[:i], func(l string) bool { return strings.Contains(l, " closing signal SIG") })
		// A child that was killed printed no error, so the signal is all there is to know.
		if strings.HasPrefix(exit[1], "-") {
			lines = append(lines, "torchrun: a process "+line[strings.Index(line, exit[0]):])
		}
		break
	}
	return strings.TrimSpace(strings.Join(lines, "\n"))
}
