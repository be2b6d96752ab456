package proctree

import "golang.org/x/sys/unix"

// Adopt does nothing: macOS gives orphans to launchd.
func Adopt() error { return nil }

func parents() map[int]int {
	all := map[int]int{}
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, p := range processes {
		all[int(p.Proc.P_pid)] = int(p.Eproc.Ppid)
	}
	return all
}
