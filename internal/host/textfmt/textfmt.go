// Package textfmt formats values for the messages that people read.
package textfmt

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Plain replaces control characters, so that data and model output cannot steer the terminal.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

var shellSafe = regexp.MustCompile(`^[\w ,.?':-]*$`)

// ShellQuote makes text one word for a shell.
func ShellQuote(text string) string {
	if shellSafe.MatchString(text) {
		return `"` + text + `"`
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Size puts a number of bytes into binary units.
func Size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}
