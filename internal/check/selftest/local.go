package selftest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// stopTimeout is the time that the trainer has to end the runs that it started.
const stopTimeout = 10 * time.Second

// Local is a self-test of this machine.
type Local struct {
	Python string
	// GPUs is how many it must see.
	GPUs int
	// Env is added to this process's environment.
	Env []string
}

// Here tests all of this machine's GPUs, or as many as the placement says.
func Here(python string, placement recipe.Placement, hardware machine.Hardware) Local {
	l := Local{Python: python, GPUs: *cmp.Or(placement.GPUs, new(len(hardware.GPUs)))}
	for name, value := range placement.Env {
		l.Env = append(l.Env, name+"="+value)
	}
	if l.GPUs < len(hardware.GPUs) {
		l.Env = append(l.Env, machine.DevicesEnv(hardware.GPUs[:l.GPUs])...)
	}
	return l
}

// Run returns an error only if the self-test could not start. It leaves no file behind.
func (l Local) Run(ctx context.Context, observer Observer) (Report, error) {
	scratch, err := os.MkdirTemp("", "tutti-")
	if err != nil {
		return Report{}, err
	}
	defer os.RemoveAll(scratch)
	archive, err := trainer.Archive()
	program, request := filepath.Join(scratch, trainer.ArchiveName), filepath.Join(scratch, "request.json")
	err = errors.Join(err,
		os.WriteFile(program, archive, 0o600),
		os.WriteFile(request, []byte(job.SelftestRequest(l.GPUs)), 0o600))
	if err != nil {
		return Report{}, err
	}

	cmd := exec.CommandContext(ctx, l.Python, program, "selftest", request)
	// Only rank 0 reports, and the caller may itself be in a pod of a job.
	cmd.Env = append(append(os.Environ(), l.Env...), "RANK=0", "TMPDIR="+scratch)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = stopTimeout
	output, writer := io.Pipe()
	cmd.Stdout, cmd.Stderr = writer, writer
	if err := cmd.Start(); err != nil {
		return Report{}, err
	}
	go func() {
		_ = cmd.Wait()
		writer.Close()
	}()

	collector, redactor := Collector{Observer: observer}, secret.Redactor(cmd.Env, nil)
	for reader := bufio.NewReader(output); err == nil; {
		var line string
		line, err = reader.ReadString('\n')
		collector.Line(redactor.Replace(strings.TrimSpace(line)))
	}
	if ctx.Err() != nil {
		return collector.Abort(context.Cause(ctx).Error()), nil
	}
	return collector.Exited(cmd.ProcessState.ExitCode(), cmd.ProcessState.String()), nil
}
