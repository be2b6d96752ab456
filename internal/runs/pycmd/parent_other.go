//go:build !linux

package pycmd

import "os/exec"

// endWithParent has no means here. A command ends at its next event, whose pipe is then closed.
func endWithParent(*exec.Cmd) {}
