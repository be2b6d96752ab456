package run

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// LogPartBytes is the size at which a log goes on in a new file.
const LogPartBytes = 16 << 20

// Log appends lines to PATH, PATH.1, PATH.2 and so on. It keeps the first part, which tells how a run began, and the
// last two.
type Log struct {
	path        string
	part        int
	size, limit int64
	file        *os.File
}

// NewLog goes on after whatever the log holds.
func NewLog(path string, partBytes int64) *Log {
	return &Log{path: path, part: lastPart(path), limit: partBytes}
}

// Append writes one line.
func (l *Log) Append(line string) error {
	if l.file != nil && l.size >= l.limit {
		l.file.Close()
		l.file = nil
		if l.part++; l.part > 2 {
			os.Remove(partPath(l.path, l.part-2))
		}
	}
	if l.file == nil {
		file, err := os.OpenFile(partPath(l.path, l.part), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		l.file, l.size = file, 0
		if info, err := file.Stat(); err == nil {
			l.size = info.Size()
		}
	}
	written, err := l.file.WriteString(line + "\n")
	l.size += int64(written)
	return err
}

func partPath(path string, part int) string {
	if part == 0 {
		return path
	}
	return path + "." + strconv.Itoa(part)
}

// laterParts lists, in order, the parts after the first.
func laterParts(path string) (parts []int) {
	entries, _ := os.ReadDir(filepath.Dir(path))
	for _, entry := range entries {
		suffix, isPart := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if part, err := strconv.Atoi(suffix); isPart && err == nil {
			parts = append(parts, part)
		}
	}
	slices.Sort(parts)
	return parts
}

func lastPart(path string) int { return slices.Max(append(laterParts(path), 0)) }
