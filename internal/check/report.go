package check

import (
	"errors"
	"fmt"
	"slices"

	"tutti.dev/tutti/internal/check/lint"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/run"
)

// ErrInvalid is the verdict on files that `run` would refuse.
var ErrInvalid = errors.New("the config is not valid")

// Report is the JSON of `tutti check`, so its fields are a contract.
type Report struct {
	OK       bool            `json:"ok"`
	Findings []lint.Finding  `json:"findings"`
	Data     *run.DataReport `json:"data,omitempty"`
	Memory   *Memory         `json:"memory,omitempty"`
	Layout   *Layout         `json:"layout,omitempty"`
	Hours    *Hours          `json:"hours,omitempty"`

	invalid bool
}

// Add records a finding that has no line.
func (r *Report) Add(rule, severity, message string) {
	r.Findings = append(r.Findings, lint.Finding{Rule: rule, Severity: severity, Message: message})
}

// CheckOutput warns of an output folder that a run on this machine would refuse. That is no error, because the recipe
// may be meant for a cluster, whose folders are others.
func (r *Report) CheckOutput(resolved *recipe.Recipe) {
	resolved.CheckOutput(func(key, format string, args ...any) {
		r.Add("output-folder", lint.Warning, "a run here would be refused: "+key+": "+fmt.Sprintf(format, args...))
	})
}

// Refuse records why the files cannot run, except for lines that a rule has explained better.
func (r *Report) Refuse(err error) {
	r.invalid = true
	problems, several := errors.AsType[document.Problems](err)
	if problem, single := errors.AsType[document.Problem](err); single {
		problems = document.Problems{problem}
	} else if !several {
		problems = document.Problems{{Message: err.Error()}}
	}
	for _, p := range problems {
		if !slices.ContainsFunc(r.Findings, func(f lint.Finding) bool {
			return f.Rule != "config" && f.Severity == lint.Error && f.File == p.File && f.Line == p.Line
		}) {
			r.Findings = append(r.Findings,
				lint.Finding{Rule: "config", Severity: lint.Error, File: p.File, Line: p.Line, Message: p.Message})
		}
	}
}

// Conclude completes the report, and returns why the check has failed, if it has.
func (r *Report) Conclude() error {
	r.Findings = append([]lint.Finding{}, r.Findings...)
	lint.Sort(r.Findings)
	switch {
	case r.invalid:
		return ErrInvalid
	case slices.ContainsFunc(r.Findings, func(f lint.Finding) bool { return f.Severity == lint.Error }):
		return errors.New("the check failed")
	case r.Memory != nil && r.Memory.Fits != nil && !*r.Memory.Fits:
		return errors.New("the run would not fit in memory")
	}
	r.OK = true
	return nil
}
