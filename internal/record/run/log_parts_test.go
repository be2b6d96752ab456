package run

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestALongLogKeepsItsEndsAndAFollowerMissesNothing(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "all.log")
	var written, followed, late []string
	var log *Log
	follower := NewTail(path)
	for number := range 1000 {
		if number%300 == 0 {
			// A resumed run goes on with its log.
			log = NewLog(path, 100)
		}
		written = append(written, strconv.Itoa(number))
		if err := log.Append(written[number]); err != nil {
			t.Fatal(err)
		}
		_ = follower.Read(func(line string) { followed = append(followed, line) })
	}
	if !slices.Equal(followed, written) {
		t.Errorf("the follower saw %v", followed)
	}
	_ = NewTail(path).Read(func(line string) { late = append(late, line) })
	text := strings.Join(late, " ")
	if !strings.HasPrefix(text, "0 1 2") || !strings.HasSuffix(text, "998 999") ||
		strings.Count(text, "left out") != 1 {
		t.Errorf("a late reader saw %s", text)
	}
	if parts, _ := os.ReadDir(folder); len(parts) != 3 {
		t.Errorf("%d parts are left", len(parts))
	}
	_ = NewTail(path).SkipToEnd().Read(func(line string) { t.Errorf("%q was not skipped", line) })
}
