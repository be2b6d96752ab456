package recipe

import (
	"fmt"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Draft is a Recipe while it is being read. Its exported methods are for dialects.
type Draft struct {
	Recipe
	// File is the one that is being read.
	File    string
	dialect Dialect
	options Options

	// given holds each key that was written, under its current name.
	given map[string]entry
	// values points to the value of each key that has no field to land in.
	values map[string]any
	listed []listedSource
	// Keys land in these sections, which join the Recipe if the run turns out to have them.
	lora       Lora
	kernels    Kernels
	scoring    Scoring
	objective  Objective
	rounds     Sampling
	provenance Provenance

	problems document.Problems
	// ignored lists, by reason, the keys that have no effect.
	ignored map[string][]string
	reasons []string
	// standIns pairs the paths that stand for remote inputs with the names to show for them.
	standIns []string
	// remoteProblems counts those of problems that came of looking at remote inputs.
	remoteProblems int
}

func newDraft(file string, dialect Dialect) *Draft {
	d := &Draft{
		File: file, dialect: dialect, Recipe: Recipe{Format: keys.Format, Dialect: dialect.Name},
		given: map[string]entry{}, values: map[string]any{}, ignored: map[string][]string{},
	}
	d.setDefaults(keys.All)
	d.setDefaults(dialect.Keys)
	if dialect.Start != nil {
		dialect.Start(&d.Recipe)
	}
	return d
}

// Overridden reports whether the file has no say in a key: it was set on the command line, or not at all.
func (d *Draft) Overridden(key string) bool { return d.given[key].overridden() }

// Has reports whether a key was given, under any of its names.
func (d *Draft) Has(key string) bool {
	_, ok := d.given[key]
	return ok
}

// spelling returns the name under which the user gave a key.
func (d *Draft) spelling(key string) string {
	if e, ok := d.given[key]; ok {
		return e.name
	}
	return key
}

// Fail records a problem with a key, at its line if it was given.
func (d *Draft) Fail(key, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if e, ok := d.given[key]; ok {
		d.failAt(e, message)
	} else {
		d.problems = append(d.problems, document.Problem{File: d.File, Message: key + ": " + message})
	}
}

func (d *Draft) failAt(e entry, message string) {
	problem := document.Problem{File: d.File, Line: e.line, Message: e.name + ": " + message}
	if strings.HasPrefix(e.name, "--") {
		problem = document.Problem{File: e.name, Message: message}
	} else if e.overridden() {
		problem.File = document.SetFlag
	}
	d.problems = append(d.problems, problem)
}

// Notice tells the user how the recipe was adapted.
func (d *Draft) Notice(format string, args ...any) {
	d.Notices = append(d.Notices, fmt.Sprintf(format, args...))
}

// Ignore notes that those of the keys which were given have no effect. Keys with one reason share a notice.
func (d *Draft) Ignore(reason string, names ...string) {
	for _, key := range names {
		if !d.Has(key) {
			continue
		}
		if !slices.Contains(d.reasons, reason) {
			d.reasons = append(d.reasons, reason)
		}
		d.ignored[reason] = append(d.ignored[reason], d.spelling(key))
	}
}

func (d *Draft) noticeIgnoredKeys() {
	for _, reason := range d.reasons {
		d.Notice("%s: no effect, because %s", strings.Join(d.ignored[reason], ", "), reason)
	}
}
