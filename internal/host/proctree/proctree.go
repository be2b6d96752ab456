// Package proctree finds and ends this process's descendants. A process group is not enough, because torchrun
// gives each rank a session of its own.
package proctree

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

type process struct {
	parent  int
	stopped bool
}

// Frozen returns the processes that a signal has stopped, and their parents.
func Frozen() map[int]bool {
	frozen := map[int]bool{}
	for pid, p := range processes() {
		if p.stopped {
			frozen[pid], frozen[p.parent] = true, true
		}
	}
	return frozen
}

// Descendants lists the processes under this one.
func Descendants() []int {
	children := map[int][]int{}
	for pid, p := range processes() {
		children[p.parent] = append(children[p.parent], pid)
	}
	all := children[os.Getpid()]
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i]]...)
	}
	return all
}

// KillAll ends and reaps every descendant. Call it only when nothing else waits for a child.
func KillAll() {
	// A process stuck in the kernel must not hang its caller for ever.
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for reaped := 1; reaped > 0; {
			reaped, _ = unix.Wait4(-1, nil, unix.WNOHANG, nil)
		}
		left := Descendants()
		if len(left) == 0 {
			return
		}
		for _, pid := range left {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
