package pyenv

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/trainer"
)

// fakeUV records its calls. The real one builds the environment in which the Python tests run.
const fakeUV = `#!/bin/sh
echo "$*" >> "$STATE/calls"
case "$*" in
venv*) for last; do :; done; mkdir -p "$last/bin" && touch "$last/bin/python" ;;
*--dry-run*) test -e "$STATE/index-answers" ;;
*liger*) test ! -e "$STATE/no-optional" ;;
*install*)
	test -e "$STATE/hang" && touch "$STATE/hanging" && exec sleep 600
	test -e "$STATE/fail" && echo "cannot reach https://me:hunter2@mirror.invalid" && exit 1
	sleep 0.2 ;;
esac
`

type fixture struct {
	Builder
	state string
}

var spec = Spec{Requirements: "torch", Constraints: "torch==1", Backend: "cpu"}

func setUp(t *testing.T, conditions ...string) fixture {
	t.Helper()
	f := fixture{Builder{Cache: t.TempDir(), Log: io.Discard}, t.TempDir()}
	for _, name := range append(conditions, "uv") {
		if err := os.WriteFile(filepath.Join(f.state, name), []byte(fakeUV), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("STATE", f.state)
	t.Setenv("PATH", f.state+":"+os.Getenv("PATH"))
	return f
}

func (f fixture) installs() (calls []string) {
	text, _ := os.ReadFile(filepath.Join(f.state, "calls"))
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, "--requirement") {
			calls = append(calls, line)
		}
	}
	return calls
}

func TestFirstRunsAtOnceBuildOnce(t *testing.T) {
	f := setUp(t)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := f.Python(t.Context(), spec); err != nil || len(f.installs()) != 1 {
				t.Errorf("%d installs, %v", len(f.installs()), err)
			}
		})
	}
	group.Wait()
	other := spec
	other.Constraints = "torch==2"
	if _, err := f.Python(t.Context(), other); err != nil || len(f.installs()) != 2 {
		t.Errorf("new pins: %d installs, %v", len(f.installs()), err)
	}
}

func TestTheSmallBuildIsUsedOnlyIfItsIndexAnswers(t *testing.T) {
	for _, condition := range []string{"index-answers", "index-is-silent"} {
		f := setUp(t, condition)
		if _, err := f.Python(t.Context(), spec); err != nil {
			t.Fatal(err)
		}
		if call := f.installs()[0]; strings.Contains(call, "--torch-backend cpu") != (condition == "index-answers") {
			t.Errorf("%s: %s", condition, call)
		}
	}
}

func TestAnInterruptedBuildIsNeverUsed(t *testing.T) {
	f := setUp(t, "hang")
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		for os.Remove(filepath.Join(f.state, "hanging")) != nil && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		interrupt()
	}()
	python, err := f.Python(ctx, spec)
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	// What SIGKILL leaves: an interpreter, and no marker.
	if err := errors.Join(os.Remove(filepath.Join(f.state, "hang")), os.MkdirAll(python, 0o755)); err != nil {
		t.Fatal(err)
	}
	if _, err := f.Python(t.Context(), spec); err != nil || len(f.installs()) != 2 {
		t.Errorf("%d installs, %v", len(f.installs()), err)
	}
}

func TestAFailedInstallShowsWhyWithoutCredentials(t *testing.T) {
	_, err := setUp(t, "fail").Python(t.Context(), spec)
	if err == nil || !strings.Contains(err.Error(), "cannot reach https://mirror.invalid") {
		t.Error(err)
	}
}

func TestOptionalPackagesJoinTheSameEnvironmentAndMayFail(t *testing.T) {
	f := setUp(t, "no-optional")
	var log strings.Builder
	f.Log = &log
	plain, _ := f.Python(t.Context(), spec)
	faster := spec
	faster.Optional = []string{"liger-kernel==1"}
	for try := range 3 {
		if python, err := f.Python(t.Context(), faster); python != plain || err != nil {
			t.Fatal(try, python, err)
		}
		os.Remove(filepath.Join(f.state, "no-optional"))
	}
	calls, _ := os.ReadFile(filepath.Join(f.state, "calls"))
	tries := strings.Count(string(calls), "--no-deps --compile-bytecode liger-kernel==1")
	if tries != 2 || len(f.installs()) != 1 || strings.Count(log.String(), "Going on without liger-kernel==1") != 1 {
		t.Errorf("uv was called with\n%s\nand the log is\n%s", calls, &log)
	}
}

func TestAnOlderDriverGetsAnOlderPyTorchAndTheOtherPins(t *testing.T) {
	spec, _ := specOf(trainer.Own)(machine.BackendCUDA12).settled(platform{os: "linux"})
	if spec.Backend != "" || strings.Count("\n"+spec.Constraints, "\ntorch==") != 1 ||
		!strings.HasPrefix(spec.Constraints, lastForCUDA12) ||
		strings.Contains(spec.Constraints, "nvidia-") ||
		!strings.Contains(spec.Constraints, "\ntransformers==") {
		t.Errorf("got %+v", spec)
	}
}
