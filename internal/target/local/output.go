package local

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/record/diagnose"
	"tutti.dev/tutti/internal/record/run"
)

// torchrun puts a rank's number between these before each piece of its output. They are control characters so
// that they can be found in the middle of a line, when a piece ends without a newline.
const (
	rankOpens  = '\x1e'
	rankCloses = '\x1f'
)

// maxLine bounds the memory for output without newlines; a longer line is broken.
const maxLine = 1 << 20

var rankMark = regexp.MustCompile(string(rankOpens) + `(\d{1,6})` + string(rankCloses))

// splitRanks calls see with each whole line of a replica's output, and the rank that wrote it.
func splitRanks(output io.Reader, see func(rank int, line string)) {
	reader := bufio.NewReaderSize(output, maxLine)
	unfinished := map[int]string{}
	add := func(rank int, piece string) {
		if line, whole := strings.CutSuffix(unfinished[rank]+piece, "\n"); whole || len(line) >= maxLine {
			see(rank, strings.TrimSuffix(line, "\r"))
			delete(unfinished, rank)
		} else if line != "" {
			unfinished[rank] = line
		}
	}
	rank := diagnose.Launcher
	for {
		chunk, err := reader.ReadSlice('\n')
		text, start := string(chunk), 0
		for _, mark := range rankMark.FindAllStringSubmatchIndex(text, -1) {
			add(rank, text[start:mark[0]])
			rank, _ = strconv.Atoi(text[mark[2]:mark[3]])
			start = mark[1]
		}
		add(rank, text[start:])
		if err == nil {
			rank = diagnose.Launcher
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			break
		}
	}
	for _, rank := range slices.Sorted(maps.Keys(unfinished)) {
		see(rank, unfinished[rank])
	}
}

// journal appends to a run's log and events. A full disk must not stop the supervisor, so it drops the lines that
// it cannot write, and holds the events back until there is room.
type journal struct {
	run       run.Run
	lines     *run.Log
	unwritten []byte
}

func newJournal(r run.Run) *journal {
	return &journal{run: r, lines: run.NewLog(r.LogPath(run.AllLogs), run.LogPartBytes)}
}

func (j *journal) log(replica string, rank int, text string) {
	line := run.Line{Stream: replica, Text: text}
	if rank != diagnose.Launcher {
		line.Stream = run.RankStream(rank)
	}
	_ = j.lines.Append(line.String())
}

func (j *journal) event(line string) {
	j.unwritten = append(j.unwritten, line+"\n"...)
	j.flush()
}

func (j *journal) flush() {
	if len(j.unwritten) == 0 {
		return
	}
	file, err := os.OpenFile(j.run.EventsPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	written, _ := file.Write(j.unwritten)
	j.unwritten = j.unwritten[written:]
}
