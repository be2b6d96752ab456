// Package secret keeps credentials out of what tutti writes down.
package secret

import (
	"regexp"
	"strings"

	"tutti.dev/tutti/trainer"
)

// Shorter values would blank out ordinary words.
const shortest = 8

// Named reports whether a variable's name says that it holds a credential.
func Named(name string) bool { return trainer.SecretName.MatchString(name) }

// Redactor blanks out the values of the credentials in environ, and of the variables named in also.
func Redactor(environ []string, also map[string]bool) *strings.Replacer {
	var pairs []string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if len(value) >= shortest && (Named(name) || also[name]) {
			pairs = append(pairs, value, "[redacted]")
		}
	}
	return strings.NewReplacer(pairs...)
}

var urlCredentials = regexp.MustCompile(`(?i)://[^/@\s]+@|[?&][\w-]*(signature|sig|token|key|credential)=`)

// InURL reports whether text has a URL with a password, a token or a signature in it.
func InURL(text string) bool { return urlCredentials.MatchString(text) }
