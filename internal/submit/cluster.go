package submit

import (
	"cmp"
	"context"
	"errors"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/remote"
	"tutti.dev/tutti/internal/target"
)

// ForCluster reads and checks the files of a run on Kubernetes, or on a running Ray cluster. Its errors are the user's mistakes.
func ForCluster(ctx context.Context, places *remote.Places, request Request, onRay bool) (order target.Order, err error) {
	in, err := request.read()
	if err != nil {
		return order, err
	}
	options := recipe.Options{Set: request.Set, Flags: request.Flags, OnCluster: true, OnRay: onRay, StandIn: places.StandIn(ctx, remote.TrustPods, true)}
	if request.DryRun {
		options.StandIn = places.StandIn(ctx, remote.TrustAll, true)
	}
	if len(request.Volumes) > 0 {
		options.Flags = append(options.Flags, recipe.Flag{Name: "volume", Key: "tutti.volumes", Values: request.Volumes, Pairs: true})
	}
	order = target.Order{Name: request.Name, DryRun: request.DryRun}
	switch in.kind {
	case job.KindRecipe:
		d := in.documents[0]
		if order.Recipe, err = recipe.Load(d.File, d.Node, options); err != nil {
			return order, err
		}
		order.Placement, order.Notices, order.Stem = order.Recipe.Placement, order.Recipe.Notices, stem(d.File)
	case job.KindScript:
		order.Placement, order.Notices, err = recipe.LoadPlacement(options)
		order.Script, order.Args, order.Stem = in.scripts[0], request.ScriptArgs, stem(in.scripts[0])
	default:
		if order.Manifests, err = in.manifests(request); err != nil {
			return order, err
		}
		if order.Name = order.Manifests.Job.Name; request.Name != "" && request.Name != order.Name {
			return order, errors.New("on a cluster the run has its job's name; change that with --set metadata.name=" + request.Name)
		}
		options.Set = nil
		order.Placement, _, err = recipe.LoadPlacement(options)
		order.Notices = order.Manifests.Notices
		return order, err
	}
	if err == nil && request.Name != "" {
		err = job.CheckName(request.Name)
	}
	order.Stem = job.NameFrom(cmp.Or(order.Placement.Name, order.Stem))
	request.widen(&order.Placement)
	return order, err
}
