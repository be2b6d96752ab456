package migrate

import (
	"os"
	"time"
)

// UnmarkedUntil is for the record of a sweep that has no id, and whose trials therefore do not name it. They were all
// created before the time returned.
func UnmarkedUntil(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	// A file's time is a little coarse, and a cluster has its own clock.
	return info.ModTime().Add(time.Second)
}
