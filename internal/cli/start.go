package cli

import (
	"cmp"
	"context"
	"errors"

	"tutti.dev/tutti/internal/check"
	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/submit"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/local"
)

func (w *where) printObjects(out *format, objects []any) error {
	manifests, err := job.YAML(objects)
	if err != nil {
		return err
	}
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}
	return out.print(w.cmd, list, func(s display.Screen) { _, _ = s.Write(manifests) })
}

// checkFirst is the quick part of `tutti check`. The trainer reads the rows before it loads any weights.
func (w *where) checkFirst(ctx context.Context, bundle *job.Bundle, memory int64) error {
	warnings, err := check.Before(ctx, bundle, memory)
	notify(w.cmd, warnings)
	return badUsage(err)
}

func startHere(w *where, out *format, request submit.Request) (target.Run, error) {
	ctx, stop := interruptible(w.cmd)
	defer stop()
	places := w.places(stderr(w.cmd))
	defer places.Close()
	launcher, err := w.here()
	if err != nil {
		return nil, err
	}
	prepared, err := submit.Prepare(ctx, launcher.Store, places, request)
	if err != nil {
		return nil, badUsage(err)
	}
	notify(w.cmd, prepared.Notices)
	if request.DryRun {
		return nil, w.printObjects(out, prepared.Record.Objects())
	}
	if err := submit.Fetch(ctx, places, &prepared.Placement, prepared.Inputs); err != nil {
		return nil, err
	}
	if err := w.checkFirst(ctx, &prepared.Record.Bundle, check.ThisMachine); err != nil {
		return nil, err
	}
	if err := launcher.SetUp(&prepared.Record.Bundle); err != nil {
		return nil, err
	}
	// Setting up can take minutes, in which names get taken and output gets written, so look again.
	for tries := 20; ; tries-- {
		prepared, err := submit.Prepare(ctx, launcher.Store, places, request)
		if err != nil {
			return nil, badUsage(err)
		}
		r, err := launcher.Start(prepared.Name, prepared.Record)
		if collided := errors.Is(err, run.ErrExists) || errors.Is(err, local.ErrOutputInUse); !collided {
			return r, err
		} else if tries == 0 {
			return nil, badUsage(err)
		}
	}
}

func startOnCluster(w *where, out *format, request submit.Request, place run.Pointer) (target.Run, error) {
	ctx, stop := interruptible(w.cmd)
	defer stop()
	places := w.places(stderr(w.cmd))
	defer places.Close()
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	order, err := submit.ForCluster(ctx, places, request, place.Ray.URL != "")
	if err != nil {
		return nil, badUsage(err)
	}
	order.Taken = store.Knows
	plan := w.planOnKubernetes
	if place.Ray.URL != "" {
		plan = w.planOnRay
	}
	submission, err := plan(ctx, places, order, &place)
	if err != nil {
		return nil, err
	}
	notify(w.cmd, submission.notices)
	if request.DryRun {
		return nil, submission.print(out)
	}
	if err := w.checkFirst(ctx, submission.bundle, 0); err != nil {
		return nil, err
	}
	r, err := submission.submit(ctx)
	if err != nil {
		return nil, err
	}
	name := submission.bundle.Job.Name
	if err := store.Point(name, place); err != nil || store.CheckFree(name) != nil {
		stderr(w.cmd).Notice("add --on " + place.Target + " to later commands about " + name + ", to tell it from runs of this machine")
	}
	return r, nil
}

// planned is a run that is ready to be sent to a cluster.
type planned struct {
	bundle  *job.Bundle
	notices []string
	print   func(*format) error
	submit  func(context.Context) (target.Run, error)
}

// planOnKubernetes completes the place from the kubeconfig.
func (w *where) planOnKubernetes(ctx context.Context, places *remote.Places, order target.Order, place *run.Pointer) (planned, error) {
	connected, err := places.Connect()
	switch none := errors.Is(err, cluster.ErrNone); {
	case err == nil:
		place.Cluster = connected.Address
	case none && order.DryRun:
		// A dry run can do without a cluster, unless one was named.
	case none && place.Target == target.Ray:
		return planned{}, badUsage(errors.New("name a running Ray cluster with --address or RAY_ADDRESS, or one that has KubeRay with KUBECONFIG"))
	default:
		return planned{}, err
	}
	s, err := w.kube(place.Target, connected).Plan(ctx, places, order)
	if err != nil {
		return planned{}, err
	}
	return planned{&s.Bundle, s.Notices, func(out *format) error {
		objects, err := s.Printable()
		if err != nil {
			return err
		}
		return w.printObjects(out, objects)
	}, s.Submit}, nil
}

func (w *where) planOnRay(ctx context.Context, places *remote.Places, order target.Order, place *run.Pointer) (planned, error) {
	there, err := w.ray(place.Ray)
	if err != nil {
		return planned{}, err
	}
	s, err := there.Plan(ctx, places, order)
	if err != nil {
		return planned{}, err
	}
	return planned{&s.Bundle, s.Notices, func(out *format) error {
		request, err := s.Printable()
		text, unprintable := job.YAML([]any{request})
		if err = cmp.Or(err, unprintable); err != nil {
			return err
		}
		return out.print(w.cmd, request, func(s display.Screen) { _, _ = s.Write(text) })
	}, s.Submit}, nil
}
