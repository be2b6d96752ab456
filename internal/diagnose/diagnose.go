// Package diagnose finds in a replica's output which rank failed first, and why.
package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"tutti.dev/tutti/internal/gang"
	"tutti.dev/tutti/internal/run"
)

// Launcher stands for output that comes from no rank.
const Launcher = -1

const linesShown = 5

var (
	summaryField = regexp.MustCompile(`^\s+(rank|exitcode)\s+: (-?\d+)`)
	rankPrefix   = regexp.MustCompile(`^\[rank\d+\]: ?`)
	exception    = regexp.MustCompile(`^[\w.]+(Error|Exception|Interrupt|Exit)\b`)
)

// Witness follows one replica's output.
type Witness struct {
	lastWords map[int]string
	// lastLines end with the last words.
	lastLines, recent map[int][]string
	reported          []run.Failure
	watchdog          string
	verdict           *run.Failure
	// torchrun ends with a summary whose last section names the first rank to fail.
	inRootCause bool
	summary     map[string]int
}

// NewWitness starts with nothing seen.
func NewWitness() *Witness {
	return &Witness{lastWords: map[int]string{}, lastLines: map[int][]string{}, recent: map[int][]string{}, summary: map[string]int{}}
}

// Hear takes a line from a rank or from the Launcher.
func (w *Witness) Hear(rank int, line string) {
	if rank == Launcher {
		w.inRootCause = w.inRootCause || strings.HasPrefix(line, "Root Cause")
		if match := summaryField.FindStringSubmatch(line); match != nil && w.inRootCause {
			w.summary[match[1]], _ = strconv.Atoi(match[2])
		}
	}
	line = rankPrefix.ReplaceAllString(line, "")
	if strings.TrimSpace(line) == "" {
		return
	}
	if _, rest, ok := strings.Cut(line, "Watchdog caught"); ok && w.watchdog == "" {
		w.watchdog = fmt.Sprintf("Watchdog caught%.300s", rest)
	}
	recent := w.recent[rank]
	w.recent[rank] = append(recent[max(0, len(recent)-linesShown):], fmt.Sprintf("%.300s", line))
	// Warnings at exit follow a traceback, and must not replace its last line.
	if exception.MatchString(line) || !exception.MatchString(w.lastWords[rank]) {
		w.lastWords[rank], w.lastLines[rank] = fmt.Sprintf("%.500s", strings.TrimSpace(line)), w.recent[rank][:len(w.recent[rank])-1]
	}
}

// Report takes the trainer's own account of a failure, or the agent's, which overrules all others.
func (w *Witness) Report(e run.Event) {
	if w.reported = append(w.reported, e.Failure()); e.Kind == run.EventVerdict {
		w.verdict = new(e.Failure())
	}
}

// Explain gives the cause of an exit code. nodeRank is blamed when no launcher named a rank.
func (w *Witness) Explain(exitCode, nodeRank int) run.Failure {
	if w.verdict != nil {
		return Classify(*w.verdict)
	}
	failure := w.fromOutput(exitCode, nodeRank)
	if first := slices.IndexFunc(w.reported, func(f run.Failure) bool { return !IsConsequence(f) }); first >= 0 {
		failure = w.reported[first]
	}
	return Classify(failure)
}

func (w *Witness) fromOutput(exitCode, nodeRank int) run.Failure {
	rank, speaker := nodeRank, Launcher
	if named, ok := w.summary["rank"]; ok {
		rank, speaker, exitCode = named, named, cmp.Or(w.summary["exitcode"], exitCode)
	}
	words := w.lastWords[speaker]
	if exitCode > 128 {
		exitCode = 128 - exitCode
	}
	failure := run.Failure{Rank: &rank, Reason: "Error", Message: fmt.Sprintf("exited with code %d", exitCode), Lines: w.lastLines[speaker]}
	switch name := unix.SignalName(syscall.Signal(-exitCode)); {
	case exitCode < 0:
		failure.Reason, failure.Message = "Signal", "ended by "+cmp.Or(name, "signal "+strconv.Itoa(-exitCode))
		// NCCL's watchdog says why, and then aborts.
		if w.watchdog != "" {
			failure.Message += " after: " + w.watchdog
		}
	case exception.MatchString(words):
		failure.Reason, failure.Message = "Exception", words
	case words != "":
		failure.Message += " after: " + words
	}
	return failure
}

// FromLog explains the end of a container, in whose log nothing marks each rank's lines.
func FromLog(log string, exitCode, nodeRank int) run.Failure {
	w := NewWitness()
	for line := range strings.Lines(log) {
		if event, _, ok := run.ParseEvent(line); ok && event.Kind == run.EventVerdict {
			w.Report(event)
		}
		w.Hear(Launcher, strings.TrimRight(line, "\r\n"))
	}
	if rank, named := w.summary["rank"]; named {
		for line := range strings.Lines(gang.LastWords(log)) {
			if mark := rankPrefix.FindString(line); mark == "" || strings.HasPrefix(mark, fmt.Sprintf("[rank%d]", rank)) {
				w.Hear(rank, strings.TrimRight(line, "\r\n"))
			}
		}
	}
	return w.Explain(exitCode, nodeRank)
}

// IsConsequence reports whether a failure only says that a peer went away.
func IsConsequence(f run.Failure) bool {
	return gang.Echo(f.Message) || strings.Contains(f.Message, "SignalException")
}
