package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tutti.dev/tutti/internal/check/lint"
	"tutti.dev/tutti/internal/host/textfmt"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/kubejob"
)

const hubTimeout = 2 * time.Second

// Before is the quick check of a recipe's job: no data, no PyTorch, and two seconds at most for the Hub.
// It fails for a layout that cannot work, and for a run that would not fit however short its rows.
// The estimate may be nil.
func Before(ctx context.Context, j *job.Job, target Target) (warnings []string, m *Memory, _ error) {
	resolved, err := j.Recipe()
	if err != nil {
		return nil, nil, err
	}
	var report Report
	a := report.estimate(ctx, j, resolved, target, hubTimeout)
	// The trainer says this itself.
	findings := slices.DeleteFunc(report.Findings, func(f lint.Finding) bool { return f.Rule == "short-context" })
	if a.Refusal != "" {
		return nil, nil, errors.New(a.Refusal)
	}
	if warnings, m = messages(findings), a.Memory; m == nil || a.Fits {
		return warnings, m, nil
	} else if m.Fits == nil {
		return append(warnings, "the cards' memory is not known, and with rows of the greatest length "+
			a.Layout.Reason+"; see `tutti check --device-memory`"), m, nil
	}
	advice := "; see `tutti check`"
	if len(m.Suggestions) > 0 {
		advice = "; it would fit with " + m.Suggestions[0].Flags + ", and `tutti check` has more"
	}
	needs := fmt.Sprintf("each rank needs about %s and has %s", textfmt.Size(m.Peak), textfmt.Size(m.Available))
	if !a.FitsShortRows {
		return warnings, m, errors.New(needs + ", which even the shortest rows would not fit" + advice)
	}
	return append(warnings, "with rows of the greatest length, "+needs+advice), m, nil
}

// Manifests is the quick check of any other job.
func Manifests(bundle *kubejob.Bundle) (warnings []string, _ error) {
	text, err := kubejob.YAML(bundle.Objects())
	return messages(lint.Files([]lint.File{{Name: "job.yaml", Text: string(text)}})), err
}

// messages leaves out notes, and gives a finding once even if both the Master and the Workers have it.
func messages(findings []lint.Finding) (all []string) {
	seen := map[string]bool{}
	for _, f := range findings {
		if f.Severity != lint.Note && !seen[f.Message] {
			message := f.Message
			if f.File != "" {
				message += " (`tutti check` gives the line)"
			}
			seen[f.Message], all = true, append(all, message)
		}
	}
	return all
}
