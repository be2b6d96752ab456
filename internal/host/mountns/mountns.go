// Package mountns runs a program with folders mounted at paths of its own, leaving the host's as they are.
package mountns

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"

	"tutti.dev/tutti/internal/host/machine"
)

// Verb is the hidden first argument with which this binary calls Enter.
const Verb = "__mount"

// Mount shows Source at Target. Without a Source, Target is an empty folder in memory.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// View is the file system that a program is to see.
type View struct {
	// Stage is an existing folder on which to build the view. It stays empty on the host.
	Stage  string
	Mounts []Mount
	Dir    string
}

// Command returns a command that runs argv in the view, or with no argv only builds it.
func Command(view View, argv []string) (*exec.Cmd, error) {
	attributes, err := isolated()
	if err != nil {
		return nil, err
	}
	self, err := machine.Self()
	encoded, encodeErr := json.Marshal(view)
	cmd := exec.Command(self, append([]string{Verb, string(encoded)}, argv...)...)
	cmd.SysProcAttr = attributes
	return cmd, errors.Join(err, encodeErr)
}

// Available finds out by trying, because kernels, containers and security modules each have their ways to refuse.
func Available() bool {
	stage, err := os.MkdirTemp("", "tutti-mount-")
	if err != nil {
		return false
	}
	defer os.Remove(stage)
	cmd, err := Command(View{Stage: stage, Mounts: []Mount{{Target: "/tutti-probe"}}, Dir: "/"}, nil)
	return err == nil && cmd.Run() == nil
}

// Enter takes the arguments after Verb. It returns only on failure, or when there is no program to run.
func Enter(args []string) error {
	var view View
	if len(args) == 0 || json.Unmarshal([]byte(args[0]), &view) != nil {
		return errors.New(Verb + " is for tutti's own use")
	}
	return enter(view, args[1:])
}
