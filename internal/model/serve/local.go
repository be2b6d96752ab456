package serve

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/runs/locate"
	"tutti.dev/tutti/internal/runs/pycmd"
	"tutti.dev/tutti/internal/target"
)

// stopTimeout is how long a server gets to end its requests and free its devices.
const stopTimeout = 20 * time.Second

// RunHere serves on this machine until ctx ends. It calls ready once the server answers.
func (c Config) RunHere(ctx context.Context, ready func(Endpoint) error) error {
	source := c.Where
	source.On = ""
	m, err := c.localModel(ctx, source)
	if err == nil {
		m, err = c.withOthers(m, func(other Config) (Model, error) { return other.localModel(ctx, source) })
	}
	if err != nil {
		return err
	}
	if err := m.CheckBase(); err != nil {
		return target.UsageError{Err: err}
	}
	if c.Sampler && (m.Adapter != nil || len(m.Others) > 0) {
		return target.UsageErrorf("--sampler serves one whole model: name the run's model_name_or_path")
	}
	var obstacle string
	if c.Options, obstacle, err = c.engineHere(ctx, m); err != nil {
		return err
	}
	// Holding the port reports a clash at once, and not after an installation of minutes.
	listener, err := Listen(c.Host, c.Port)
	if err != nil {
		return err
	}
	c.Port = listener.Addr().(*net.TCPAddr).Port
	packages := func(backend string) pyenv.Spec { return Environment(c.Engine, backend, m) }
	python, err := pyenv.Interpreters{Log: c.Where.Reporter.Log()}.ChosenOrBuilt(ctx, packages)
	if err == nil && obstacle != "" {
		c.Where.Reporter.Notice("vLLM gets the merged model, and no " + BaseName(m.Name) +
			": it cannot load the adapter, because " + obstacle)
		var remove func()
		if m, remove, err = c.merged(ctx, m); err == nil {
			defer remove()
		}
	}
	listener.Close()
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Where.Reporter.Log(), "Loading %s into %s\n", m.Name, c.Engine)
	err = c.runEngine(ctx, python, m, ready)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// engineHere chooses the engine. With an obstacle it is vLLM, which then needs the one adapter merged.
func (c Config) engineHere(ctx context.Context, m Model) (o Options, obstacle string, err error) {
	// vLLM's wheels are for Linux with NVIDIA.
	vllmRuns := runtime.GOOS == "linux" && machine.TorchBackend() == ""
	gpus := min(1, len(machine.Detect().GPUs))
	if o, err = c.chooseEngine(gpus, vllmRuns); err != nil || o.Engine != VLLM {
		return o, "", err
	}
	if obstacle = m.obstacle(ctx); obstacle == "" || len(m.Others) == 0 {
		return o, obstacle, nil
	}
	if c, err = c.withoutVLLM(obstacle); err == nil {
		o, err = c.chooseEngine(gpus, vllmRuns)
	}
	return o, "", err
}

// runEngine runs the server until ctx ends. Closing its input asks it to stop, and only later is it killed.
func (c Config) runEngine(ctx context.Context, python string, m Model, ready func(Endpoint) error) error {
	request := NewRequest(m, c.Options)
	request.Attached = true
	var env []string
	if c.GPUs == 0 {
		env = machine.DevicesEnv(nil)
	}
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	process, err := pycmd.Start(life, python, "serve", request, c.Where.Reporter.Notice, env...)
	if err != nil {
		return err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, func() {
		process.Input.Close()
		time.AfterFunc(stopTimeout, kill)
	})()
	endpoint := Endpoint{URL: Origin(c.Host, c.Port) + "/v1", NeedsKey: os.Getenv(KeyVariable) != "",
		Checkpoint: c.Where.Checkpoint}
	err = process.Until(run.EventReady, func(e run.Event) { endpoint.Models = strings.Split(e.Message, ",") })
	if err != nil {
		return err
	}
	unregister := c.register(endpoint)
	defer unregister()
	if err := ready(endpoint); err != nil {
		return err
	}
	return process.Until("", func(run.Event) {})
}

// register reports no failure: only `tutti ui` reads the registry, so serving goes on without it.
func (c Config) register(e Endpoint) (undo func()) {
	store, err := locate.Store()
	if err != nil {
		return func() {}
	}
	var posted []func()
	for i, subject := range append([]string{c.Subject}, c.Others...) {
		one := c
		if i > 0 {
			one.Subject, one.Name = subject, ""
		}
		if !one.isRun() {
			continue
		}
		// The page compares one run with its base model, which a shared server names after its first.
		own := e
		own.Models = slices.DeleteFunc(slices.Clone(e.Models),
			func(m string) bool { return m != one.ModelName() && m != BaseName(c.ModelName()) })
		if remove, err := RegistryIn(store.Home).Post(subject, own); err == nil {
			posted = append(posted, remove)
		}
	}
	return func() {
		for _, remove := range posted {
			remove()
		}
	}
}
