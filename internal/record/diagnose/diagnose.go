// Package diagnose finds in a replica's output which rank failed first, and why.
package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/trainer"
)

// Launcher stands for output that comes from no rank.
const Launcher = -1

const (
	linesShown = 5
	// A shell reports a signal as 128 plus its number, of which Linux has 64.
	signalBase = 128
	lastSignal = 64
)

var summaryField = regexp.MustCompile(`^\s+(rank|exitcode)\s+: (-?\d+)`)

// LogScanner follows one replica's output. The agent has one too (agent/verdict.py), and both pass the cases in
// trainer/tests/rules/first_cause.json.
type LogScanner struct {
	// errorLine is each rank's last exception or, without one, its last line.
	errorLine map[int]string
	// context has the lines before errorLine, and logTail the latest ones.
	context, logTail map[int][]string
	reported         []run.Failure
	watchdog         string
	verdict          *run.Failure
	// torchrun ends with a summary whose last section names the first rank to fail.
	inRootCause bool
	summary     map[string]int
}

// NewLogScanner starts with nothing seen.
func NewLogScanner() *LogScanner {
	return &LogScanner{
		errorLine: map[int]string{},
		context:   map[int][]string{},
		logTail:   map[int][]string{},
		summary:   map[string]int{},
	}
}

// Scan takes a line from a rank or from the Launcher.
func (s *LogScanner) Scan(rank int, line string) {
	if rank == Launcher {
		s.inRootCause = s.inRootCause || strings.HasPrefix(line, "Root Cause")
		match := summaryField.FindStringSubmatch(line)
		if match != nil && s.inRootCause {
			s.summary[match[1]], _ = strconv.Atoi(match[2])
		}
	}
	line = trainer.RankPrefix.ReplaceAllString(line, "")
	if strings.TrimSpace(line) == "" {
		return
	}
	if s.watchdog == "" {
		s.watchdog = trainer.NCCLWatchdog.FindString(line)
	}
	before := s.logTail[rank]
	before = before[max(0, len(before)-linesShown):]
	s.logTail[rank] = append(before, fmt.Sprintf("%.300s", line))
	// Warnings at exit follow a traceback, and must not replace its last line.
	if trainer.Exception.MatchString(line) || !trainer.Exception.MatchString(s.errorLine[rank]) {
		s.errorLine[rank] = fmt.Sprintf("%.500s", strings.TrimSpace(line))
		s.context[rank] = before
	}
}

// Report takes the trainer's own account of a failure, or the agent's, which overrules all others.
func (s *LogScanner) Report(e run.Event) {
	s.reported = append(s.reported, e.Failure())
	if e.Kind == run.EventVerdict {
		s.verdict = new(e.Failure())
	}
}

// Explain gives the cause of an exit code. nodeRank is blamed when no launcher named a rank.
func (s *LogScanner) Explain(exitCode, nodeRank int) run.Failure {
	if s.verdict != nil {
		return Classify(*s.verdict)
	}
	for _, failure := range s.reported {
		if !IsConsequence(failure) {
			return Classify(failure)
		}
	}
	return Classify(s.fromOutput(exitCode, nodeRank))
}

func (s *LogScanner) fromOutput(exitCode, nodeRank int) run.Failure {
	rank, source := nodeRank, Launcher
	if named, ok := s.summary["rank"]; ok {
		rank, source = named, named
		exitCode = cmp.Or(s.summary["exitcode"], exitCode)
	}
	if exitCode > signalBase && exitCode <= signalBase+lastSignal {
		exitCode = signalBase - exitCode
	}
	line := s.errorLine[source]
	failure := run.Failure{Rank: &rank, Lines: s.context[source]}
	switch {
	case exitCode < 0:
		name := cmp.Or(unix.SignalName(syscall.Signal(-exitCode)), "signal "+strconv.Itoa(-exitCode))
		failure.Reason = "Signal"
		failure.Message = "ended by " + name + after(s.watchdog)
	case trainer.Exception.MatchString(line):
		failure.Reason = "Exception"
		failure.Message = line
	default:
		failure.Reason = "Error"
		failure.Message = fmt.Sprintf("exited with code %d%s", exitCode, after(line))
	}
	return failure
}

func after(line string) string {
	if line == "" {
		return ""
	}
	return " after: " + line
}

// FromLog explains the end of a container, in whose log nothing marks each rank's lines.
func FromLog(log string, exitCode, nodeRank int) run.Failure {
	s := NewLogScanner()
	for line := range strings.Lines(log) {
		event, _, isEvent := run.ParseEvent(line)
		if isEvent && event.Kind == run.EventVerdict {
			s.Report(event)
		}
		s.Scan(Launcher, strings.TrimRight(line, "\r\n"))
	}
	if rank, named := s.summary["rank"]; named {
		for line := range strings.Lines(gang.TrimTorchrunSummary(log)) {
			prefix := trainer.RankPrefix.FindStringSubmatch(line)
			if prefix == nil || prefix[1] == strconv.Itoa(rank) {
				s.Scan(rank, strings.TrimRight(line, "\r\n"))
			}
		}
	}
	return s.Explain(exitCode, nodeRank)
}

// IsConsequence reports whether a failure only says that a peer went away.
func IsConsequence(f run.Failure) bool { return gang.IsConsequence(f.Message) }
