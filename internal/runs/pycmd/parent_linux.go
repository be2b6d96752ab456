package pycmd

import (
	"os/exec"
	"syscall"
)

// endWithParent keeps a command from working on, and filling the disk, after tutti has been killed. SIGTERM lets a
// server stop its engine. The signal also comes if the starting thread ends, which Go does only to a locked thread.
func endWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}
