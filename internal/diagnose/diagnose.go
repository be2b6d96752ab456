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

	"tutti.dev/tutti/internal/run"
)

// Launcher stands for output that comes from no rank.
const Launcher = -1

var (
	summaryField = regexp.MustCompile(`^\s+(rank|exitcode)\s+: (-?\d+)`)
	rankPrefix   = regexp.MustCompile(`^\[rank\d+\]: ?`)
	exception    = regexp.MustCompile(`^[\w.]+(Error|Exception|Interrupt|Exit)\b`)
	consequence  = regexp.MustCompile(`Connection (closed|reset) by peer|Broken pipe|Read error|remote process exited|SignalException|DistNetworkError`)
)

// hints pairs what a last message may hold with the reason and remedy that follow from it.
var hints = []struct {
	pattern      *regexp.Regexp
	reason, hint string
}{
	{regexp.MustCompile(`out of memory|OutOfMemoryError|MemoryError|can't allocate memory`), "OutOfMemory",
		"Lower per_device_train_batch_size or max_length, or turn on gradient_checkpointing or fsdp."},
	{regexp.MustCompile(`No module named`), "MissingModule",
		"Install it into the interpreter that `tutti env` prints, or name another with TUTTI_PYTHON."},
	{regexp.MustCompile(`No space left on device`), "DiskFull", "Free some space, or set save_total_limit."},
	{regexp.MustCompile(`SIGKILL`), "Killed", "If nobody killed it, the machine ran out of memory: use fewer ranks or a smaller batch."},
}

// Witness follows one replica's output.
type Witness struct {
	lastWords map[int]string
	reported  []run.Failure
	// torchrun ends with a summary whose last section names the first rank to fail.
	inRootCause bool
	summary     map[string]int
}

// NewWitness starts with nothing seen.
func NewWitness() *Witness { return &Witness{lastWords: map[int]string{}, summary: map[string]int{}} }

// Hear takes a line from a rank or from the Launcher.
func (w *Witness) Hear(rank int, line string) {
	if rank == Launcher {
		w.inRootCause = w.inRootCause || strings.HasPrefix(line, "Root Cause")
		if match := summaryField.FindStringSubmatch(line); match != nil && w.inRootCause {
			w.summary[match[1]], _ = strconv.Atoi(match[2])
		}
	}
	line = rankPrefix.ReplaceAllString(line, "")
	// Warnings at exit follow a traceback, and must not replace its last line.
	if strings.TrimSpace(line) != "" && (exception.MatchString(line) || !exception.MatchString(w.lastWords[rank])) {
		w.lastWords[rank] = fmt.Sprintf("%.500s", strings.TrimSpace(line))
	}
}

// Report takes the trainer's own account of a failure.
func (w *Witness) Report(e run.Event) {
	w.reported = append(w.reported, run.Failure{Rank: e.Rank, Reason: e.Reason, Message: e.Message, Hint: e.Hint})
}

// Explain gives the cause of an exit code. nodeRank is blamed when no launcher named a rank.
func (w *Witness) Explain(exitCode, nodeRank int) run.Failure {
	failure := w.fromOutput(exitCode, nodeRank)
	if first := slices.IndexFunc(w.reported, func(f run.Failure) bool { return !IsConsequence(f) }); first >= 0 {
		failure = w.reported[first]
	}
	for _, h := range hints {
		if failure.Hint == "" && h.pattern.MatchString(failure.Message) {
			failure.Reason, failure.Hint = h.reason, h.hint
		}
	}
	return failure
}

func (w *Witness) fromOutput(exitCode, nodeRank int) run.Failure {
	rank, words := nodeRank, w.lastWords[Launcher]
	if named, ok := w.summary["rank"]; ok {
		rank, words, exitCode = named, w.lastWords[named], cmp.Or(w.summary["exitcode"], exitCode)
	}
	if exitCode > 128 {
		exitCode = 128 - exitCode
	}
	failure := run.Failure{Rank: &rank, Reason: "Error", Message: fmt.Sprintf("exited with code %d", exitCode)}
	switch name := unix.SignalName(syscall.Signal(-exitCode)); {
	case exitCode < 0:
		failure.Reason, failure.Message = "Signal", "ended by "+cmp.Or(name, "signal "+strconv.Itoa(-exitCode))
	case exception.MatchString(words):
		failure.Reason, failure.Message = "Exception", words
	case words != "":
		failure.Message += " after: " + words
	}
	return failure
}

// IsConsequence reports whether a failure only says that a peer went away.
func IsConsequence(f run.Failure) bool { return consequence.MatchString(f.Message) }
