package local

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/record/diagnose"
	"tutti.dev/tutti/internal/record/resultdir"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/target"
)

// List implements target.Target.
func (t *Target) List(context.Context) ([]run.Status, error) {
	all, err := t.Store.List()
	for i := range all {
		noteGoneModel(t.Store.At(all[i].Name), &all[i])
	}
	return all, err
}

// Open implements target.Target.
func (t *Target) Open(_ context.Context, name string) (target.Run, error) {
	r, err := t.Store.Open(name)
	if err != nil {
		return nil, target.UsageError{Err: err}
	}
	return t.handle(r), nil
}

// handle is a run of this machine, as commands see it.
type handle struct {
	target *Target
	run    run.Run
	// logs is where Logs begins.
	logs run.Tail

	mutex           sync.Mutex
	unread          *run.Tail
	events, notable []run.Event
}

func (t *Target) handle(r run.Run) *handle {
	return &handle{target: t, run: r, logs: *run.NewTail(r.LogPath(run.AllLogs)), unread: run.NewTail(r.EventsPath())}
}

func (h *handle) Attached() bool { return h.target.Attached }

func (h *handle) Pace() time.Duration { return run.PollInterval }

// Status shows a run as stopped only once its supervisor has let go of its folders.
func (h *handle) Status(context.Context) (run.Status, error) {
	status, err := h.run.Status()
	for tries := 0; err == nil && status.State.Stopped() && h.run.Active() && tries < 200; tries++ {
		time.Sleep(10 * time.Millisecond)
		status, err = h.run.Status()
	}
	noteGoneModel(h.run, &status)
	return status, err
}

func (h *handle) Bundle(context.Context) (*kubejob.Bundle, error) {
	record, err := h.run.Record()
	return bundleOf(record), err
}

func (h *handle) Events(context.Context) ([]run.Event, error)        { return h.read(&h.events) }
func (h *handle) NotableEvents(context.Context) ([]run.Event, error) { return h.read(&h.notable) }

func (h *handle) read(list *[]run.Event) ([]run.Event, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	err := h.unread.Read(func(line string) {
		if event, _, ok := run.ParseEvent(line); ok {
			if h.events = append(h.events, diagnose.Event(event)); event.IsNotable() {
				h.notable = append(h.notable, h.events[len(h.events)-1])
			}
		}
	})
	return slices.Clip(*list), err
}

func (h *handle) Logs(ctx context.Context, follow bool, see func(run.Line)) error {
	tail := h.logs
	read := func(run.Status) error {
		return tail.Read(func(line string) { see(run.ParseLine(line, "tutti")) })
	}
	if !follow {
		return read(run.Status{})
	}
	_, err := target.Watch(ctx, h, read)
	return err
}

func (h *handle) Stop(_ context.Context, request run.Request) error {
	if !h.run.Active() {
		return nil
	}
	return h.run.Ask(request)
}

func (h *handle) Resume(ctx context.Context, nodes, procs int) error {
	record, err := h.run.Record()
	if err != nil {
		return err
	}
	status, err := h.run.Status()
	if err != nil {
		return err
	}
	events, err := h.Events(ctx)
	if err != nil {
		return err
	}
	if err := checkOutputIsOwn(record, status, events); err != nil {
		return err
	}
	if err := bundleOf(record).ResizeForResume(nodes, procs); err != nil {
		return target.UsageError{Err: err}
	}
	env, err := h.target.setUp(ctx, record)
	if err != nil {
		return err
	}
	_, faults := checkRecord(h.target.Store, record, env)
	if len(faults) > 0 {
		return target.UsageErrorf("%s", faults[0].message)
	}
	h.logs.SkipToEnd()
	return h.target.resume(ctx, h.run, record, env)
}

func (h *handle) Pull(_ context.Context, dir string) error {
	status, err := h.run.Status()
	if err != nil {
		return err
	}
	return resultdir.Copy(status.ModelDir, dir)
}

func (h *handle) Delete(ctx context.Context, purge bool) (string, error) {
	// A damaged run must be removable too, so what cannot be read is no obstacle.
	for _ = h.Stop(ctx, run.Kill); h.run.Active() && ctx.Err() == nil; {
		time.Sleep(run.PollInterval)
	}
	status, _ := h.run.Status()
	record, _ := h.run.Record()
	if err := h.run.Remove(ctx); err != nil {
		return "", err
	}
	if purge && record.Kind == job.KindScript {
		// The status has only what the script printed.
		return "", os.RemoveAll(scriptOutput(h.target.Store, record))
	}
	if purge && record.OwnsOutput && !isTaken(record, status) {
		return "", os.RemoveAll(status.OutputDir)
	}
	if _, err := os.Stat(status.OutputDir); err != nil {
		return "", nil
	}
	return status.OutputDir, nil
}
