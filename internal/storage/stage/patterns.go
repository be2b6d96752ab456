package stage

import (
	"path"
	"slices"
	"strings"
)

// Patterns makes a filter from shell patterns. One without a slash matches a file or folder at any depth; one with a
// slash matches from the top. An empty include means everything.
func Patterns(include, exclude []string) func(name string) bool {
	return func(name string) bool {
		matches := func(pattern string) bool {
			pattern = strings.TrimSuffix(pattern, "/")
			parts := strings.Split(name, "/")
			for i, candidate := range parts {
				if strings.Contains(pattern, "/") {
					candidate = strings.Join(parts[:i+1], "/")
				}
				if ok, _ := path.Match(strings.TrimPrefix(pattern, "/"), candidate); ok {
					return true
				}
			}
			return false
		}
		return (len(include) == 0 || slices.ContainsFunc(include, matches)) && !slices.ContainsFunc(exclude, matches)
	}
}
