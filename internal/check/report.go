package check

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/check/lint"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target/manifest"
)

// ErrInvalid is the verdict on files that `run` would refuse.
var ErrInvalid = errors.New("the config is not valid")

// Report is the JSON of `tutti check`, so its fields are a contract.
type Report struct {
	OK       bool            `json:"ok"`
	Findings []lint.Finding  `json:"findings"`
	Data     *run.DataReport `json:"data,omitempty"`
	Memory   *Memory         `json:"memory,omitempty"`

	invalid bool
}

// Add records a finding that has no line.
func (r *Report) Add(rule, severity, message string) {
	r.Findings = append(r.Findings, lint.Finding{Rule: rule, Severity: severity, Message: message})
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
			r.Findings = append(r.Findings, lint.Finding{Rule: "config", Severity: lint.Error, File: p.File, Line: p.Line, Message: p.Message})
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

// Files checks manifests and scripts, and leaves a recipe to the caller. Its error is a file that cannot be read.
func (r *Report) Files(names, set []string) (isRecipe bool, _ error) {
	var (
		files     []lint.File
		documents []job.Document
		unparsed  []error
	)
	for _, name := range names {
		if err := recipe.RefuseData(name); err != nil {
			return false, err
		}
		text, err := document.ReadText(name)
		if err != nil {
			return false, err
		}
		if files = append(files, lint.File{Name: name, Text: text}); lint.IsScript(name) {
			continue
		}
		nodes, err := document.Parse(name, text)
		if err != nil {
			unparsed = append(unparsed, err)
		} else if len(nodes) == 0 {
			unparsed = append(unparsed, document.Problem{File: name, Message: "the file is empty"})
		}
		for _, node := range nodes {
			documents = append(documents, job.Document{File: name, Node: node})
		}
	}
	r.Findings = lint.Files(files)
	for _, err := range unparsed {
		r.Refuse(err)
	}
	switch {
	case r.invalid || len(documents) == 0:
	case !slices.ContainsFunc(documents, func(d job.Document) bool { return job.IsManifest(d.Node) }):
		return true, nil
	case slices.ContainsFunc(documents, func(d job.Document) bool { return holdsJob(d.Node) }):
		manifests, err := manifest.Read(documents, set)
		if err != nil {
			r.Refuse(err)
			break
		}
		for _, assumption := range manifests.Assumptions() {
			r.Add("assumed-runtime", lint.Note, assumption)
		}
	}
	return false, nil
}

// holdsJob is false for manifests of queues or networks alone, which have only the rules to pass.
func holdsJob(node *yaml.Node) bool {
	if _, items := document.Find(node, "items"); items != nil {
		return slices.ContainsFunc(items.Content, func(item *yaml.Node) bool { return item.Kind == yaml.MappingNode && holdsJob(item) })
	}
	_, kind := document.Find(node, "kind")
	return kind == nil || strings.EqualFold(kind.Value, v1.Kind) || manifest.IsJob(kind.Value)
}
