package cli

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"tutti.dev/tutti/internal/machine"
	"tutti.dev/tutti/internal/pycmd"
	"tutti.dev/tutti/internal/pyenv"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/serve"
)

func (s *serving) here() error {
	// --on says where to serve, and not where the run is.
	source := *s.where
	source.on = ""
	m, err := s.localModel(&source)
	if err == nil {
		err = badUsage(m.CheckBase())
	}
	if err == nil {
		// vLLM's wheels are for Linux with NVIDIA.
		err = s.chooseEngine(m, min(1, len(machine.Detect().GPUs)), runtime.GOOS == "linux" && machine.TorchBackend() == "")
	}
	if err != nil {
		return err
	}
	if s.GPUs == 0 {
		os.Setenv("CUDA_VISIBLE_DEVICES", "")
	}
	// Holding the port reports a clash at once, and not after an installation of minutes.
	listener, err := s.address.listen()
	if err != nil {
		return err
	}
	ctx, stop := interruptible(s.cmd)
	defer stop()
	interpreter, err := chosenOrBuilt(s.cmd, func(backend string) pyenv.Spec { return serve.Environment(s.Engine, backend) })
	if listener.Close(); err != nil {
		return err
	}
	s.Host, s.Port = s.address.host, s.address.port
	request := serve.NewRequest(m, s.Options)
	request.Attached = true
	fmt.Fprintf(s.cmd.ErrOrStderr(), "Loading %s into %s\n", m.Name, s.Engine)
	if err := s.attend(ctx, interpreter, request); ctx.Err() == nil {
		return err
	}
	return nil
}

// attend runs the server until ctx ends. Closing its input asks it to stop, and only later is it killed.
func (s *serving) attend(ctx context.Context, interpreter string, request serve.Request) error {
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	process, err := pycmd.Start(life, interpreter, "serve", request, stderr(s.cmd).Notice)
	if err != nil {
		return err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, func() {
		process.Input.Close()
		time.AfterFunc(stopPatience, kill)
	})()
	endpoint := serve.Endpoint{URL: serve.Origin(s.Host, s.Port) + "/v1", NeedsKey: os.Getenv(serve.KeyVariable) != ""}
	if err := process.Until(run.EventReady, func(e run.Event) { endpoint.Models = strings.Split(e.Message, ",") }); err != nil {
		return err
	}
	// Only `tutti ui` reads the board, so serving goes on without it.
	if store, err := openStore(); err == nil && !s.isFolder() {
		if remove, err := serve.BoardIn(store.Home).Post(s.subject, endpoint); err == nil {
			defer remove()
		}
	}
	if err := s.announce(endpoint, endpoint.Curl()); err != nil {
		return err
	}
	fmt.Fprintln(s.cmd.ErrOrStderr(), "\nCtrl-C stops the server.")
	return process.Until("", func(run.Event) {})
}
