package proctree

import "golang.org/x/sys/unix"

// Adopt does nothing: macOS gives orphans to launchd.
func Adopt() error { return nil }

// stateStopped is SSTOP.
const stateStopped = 4

func processes() map[int]process {
	all := map[int]process{}
	listed, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, p := range listed {
		all[int(p.Proc.P_pid)] = process{int(p.Eproc.Ppid), p.Proc.P_stat == stateStopped}
	}
	return all
}
