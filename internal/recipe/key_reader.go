package recipe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe/document"
)

// keyReader knows which keys a file and its command line give, and collects the problems and notices about them.
type keyReader struct {
	// File is the one that is being read.
	File    string
	dialect Dialect
	options Options

	// given holds each key that was written, under its current name.
	given map[string]entry
	// values points to the value of each key that has no Field in the table.
	values map[string]any

	problems document.Problems
	notices  []string
	// ignored lists, by reason, the keys that have no effect.
	ignored map[string][]string
	reasons []string
}

// Overridden reports whether the file has no say in a key: it was set on the command line, or not at all.
func (r *keyReader) Overridden(key string) bool { return r.given[key].overridden() }

// Has reports whether a key was given, under any of its names.
func (r *keyReader) Has(key string) bool {
	_, ok := r.given[key]
	return ok
}

// Forget makes keys count as not given. Their values stay.
func (r *keyReader) Forget(names ...string) {
	for _, key := range names {
		delete(r.given, key)
	}
}

// Target is what the run's target can do.
func (r *keyReader) Target() Capabilities { return r.options.Target }

// spelling returns the name under which the user gave a key.
func (r *keyReader) spelling(key string) string {
	if e, ok := r.given[key]; ok {
		return e.name
	}
	return key
}

// Fail records a problem with a key, at its line if it was given.
func (r *keyReader) Fail(key, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if e, ok := r.given[key]; ok {
		r.failAt(e, message)
	} else {
		r.problems = append(r.problems, document.Problem{File: r.File, Message: key + ": " + message})
	}
}

func (r *keyReader) failAt(e entry, message string) {
	problem := document.Problem{File: cmp.Or(e.file, r.File), Line: e.line, Message: e.name + ": " + message}
	if strings.HasPrefix(e.name, "--") {
		problem = document.Problem{File: e.name, Message: message}
	} else if e.overridden() {
		problem.File = document.SetFlag
	}
	r.problems = append(r.problems, problem)
}

// Notice tells the user how the recipe was adapted.
func (r *keyReader) Notice(format string, args ...any) {
	r.notices = append(r.notices, fmt.Sprintf(format, args...))
}

// Ignore notes that those of the keys which were given have no effect. Keys with one reason share a notice.
func (r *keyReader) Ignore(reason string, names ...string) {
	for _, key := range names {
		if !r.Has(key) {
			continue
		}
		if !slices.Contains(r.reasons, reason) {
			r.reasons = append(r.reasons, reason)
		}
		r.ignored[reason] = unique(append(r.ignored[reason], r.spelling(key)))
	}
}

func (r *keyReader) noticeIgnoredKeys() {
	for _, reason := range r.reasons {
		r.Notice("%s: no effect, because %s", strings.Join(r.ignored[reason], ", "), reason)
	}
}

// Reported tells whether a missing key is explained already, by a bad value or a misspelling.
func (r *keyReader) Reported(key string) bool {
	for _, p := range r.problems {
		if strings.HasPrefix(p.Message, r.spelling(key)+":") || strings.HasSuffix(p.Message, " "+key+"?") {
			return true
		}
	}
	return false
}

func (r *keyReader) contradict(key, other, remedy string) {
	r.Fail(key, "contradicts %s; %s", r.given[other].place(), remedy)
}
