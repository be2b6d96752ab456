package terminal

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/record/run"
)

func gibibytes(bytes float64) string { return fmt.Sprintf("%.1f GiB", bytes/(1<<30)) }

func gpuMemory(use run.GPUUse) string {
	switch {
	case use.GPUMemory == 0:
		return ""
	case use.GPUMemoryTotal == 0:
		return gibibytes(use.GPUMemory) + " at its peak"
	}
	return gibibytes(use.GPUMemory) + " of " + gibibytes(use.GPUMemoryTotal) + " at its peak"
}

func gpuRate(use run.GPUUse) string {
	if use.MFU == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f%% of the card's peak (MFU)", 100*use.MFU)
}

// deviceLine says what computes, and how. It is empty for a trainer that does not report that.
func deviceLine(s run.Setup) string {
	var clauses []string
	if len(s.Kernels) > 0 {
		clauses = append(clauses, kernels(s.Kernels))
	}
	if s.MicroBatchTokens > 0 {
		clauses = append(clauses, "micro-batches of "+plural(s.MicroBatchTokens, "token"))
	}
	if s.Recompute != nil && *s.Recompute {
		clauses = append(clauses, "recomputation on")
	} else if s.Recompute != nil {
		clauses = append(clauses, "recomputation off")
	}
	line := strings.Join(clauses, "; ")
	if s.DeviceName != "" {
		line = strings.TrimSuffix("On "+s.DeviceName+": "+line, ": ")
	}
	return textfmt.Plain(line)
}

// kernels groups the parts by what runs them, as in "flash attention; triton head, lora".
func kernels(byPart map[string]string) string {
	parts := map[string][]string{}
	for _, part := range slices.Sorted(maps.Keys(byPart)) {
		parts[byPart[part]] = append(parts[byPart[part]], part)
	}
	var groups []string
	for _, kernel := range slices.Sorted(maps.Keys(parts)) {
		groups = append(groups, kernel+" "+strings.Join(parts[kernel], ", "))
	}
	return strings.Join(groups, "; ")
}
