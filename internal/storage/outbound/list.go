// Package outbound decides which files and credentials of this machine go to a cluster, and lists them for the user.
package outbound

import (
	"fmt"
	"strings"

	"tutti.dev/tutti/internal/host/textfmt"
)

// mostNames bounds a list of files that may be long and holds no surprise, such as code or a model's shards.
const mostNames = 12

// List says what leaves this machine with a run. The zero List is empty.
type List struct {
	lines, withheld []string
}

// Add lists one thing that is sent.
func (l *List) Add(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

// AddCode lists a script's files. It names each one that is not code.
func (l *List) AddCode(code Code) {
	l.Add("code: %s", summarize(code.Sources))
	if len(code.Others) > 0 {
		l.Add("files that the code or the command names: %s", strings.Join(code.Others, ", "))
	}
	l.withheld = append(l.withheld, code.Withheld...)
}

// AddUpload lists a file or a folder.
func (l *List) AddUpload(u Upload) {
	if u.Single {
		l.Add("%s (%s)", u.From, textfmt.Size(u.Size))
	} else {
		l.Add("%s (%s): %s", u.From, textfmt.Size(u.Size), summarize(u.Files))
	}
	// A folder of media usually has the data too, which is listed by itself.
	if len(u.Left) > 0 && u.purpose != Media {
		l.withheld = append(l.withheld, fmt.Sprintf("in %s, these stay here: %s", u.From, summarize(u.Left)))
	}
}

// Notices has one for all that is sent, and one for each thing that the user may miss.
func (l *List) Notices() []string {
	if len(l.lines) == 0 {
		return l.withheld
	}
	return append([]string{"this goes to the cluster:\n  " + strings.Join(l.lines, "\n  ")}, l.withheld...)
}

func summarize(names []string) string {
	if len(names) <= mostNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNames], ", "), len(names)-mostNames)
}
