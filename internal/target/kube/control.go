package kube

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/kueue"
	"tutti.dev/tutti/internal/podspec"
	"tutti.dev/tutti/internal/run"
	"tutti.dev/tutti/internal/stage"
	"tutti.dev/tutti/internal/target"
)

const removalPatience = 3 * time.Minute

func (h *handle) change(ctx context.Context, j *v1.PyTorchJob, edit func(*v1.PyTorchJob)) error {
	before := j.DeepCopy()
	edit(j)
	return h.Cluster.Patch(ctx, j, client.MergeFrom(before))
}

func (h *handle) dropPrepareJob(ctx context.Context) error {
	prepare := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: h.namespace(), Name: h.name + "-" + partPrepare}}
	return client.IgnoreNotFound(h.Cluster.Delete(ctx, prepare, inBackground))
}

// Stop takes a queued job out of its queue too, or Kueue would start it again.
func (h *handle) Stop(ctx context.Context, _ run.Request) error {
	v, err := h.look(ctx)
	if err != nil || v.status().State.AtRest() {
		return err
	}
	if v.job.Annotations[annotationHold] == holdPreparing {
		if err := h.dropPrepareJob(ctx); err != nil {
			return h.explain(err)
		}
	}
	j, queued := v.job.DeepCopy(), v.job.Labels[kueue.LabelQueue] != ""
	if queued {
		if err := kueue.SetActive(ctx, h.Cluster, j, false); err == nil {
			return h.explain(h.change(ctx, j, func(j *v1.PyTorchJob) { metav1.SetMetaDataAnnotation(&j.ObjectMeta, annotationHold, holdSuspended) }))
		}
	}
	if err := h.change(ctx, j, func(j *v1.PyTorchJob) { hold(j, holdSuspended) }); err != nil || !queued {
		return h.explain(err)
	}
	// A namespace's admin may not touch the Workload. It holds the quota until the job itself has gone.
	for {
		if v, err = h.look(ctx); err != nil || v.job.Status.Finished() {
			return err
		} else if !v.anyAlive() {
			return h.remake(ctx, v.job, v.job.DeepCopy())
		} else if target.Pause(ctx, pace) != nil {
			return ctx.Err()
		}
	}
}

func (h *handle) Resume(ctx context.Context, nodes, procs int) error {
	bundle, err := h.Bundle(ctx)
	if err != nil {
		return err
	}
	old := bundle.Job.DeepCopy()
	if bundle.Kind == KindForeign {
		bundle.Kind = job.KindManifest
	}
	if err := bundle.ResizeForResume(nodes, procs); err != nil {
		return target.Mistake{Err: err}
	}
	h.resumedAt = time.Now()
	wasFailed := old.Status.Finished() || old.Annotations[annotationHold] == holdPreparing
	if !wasFailed && nodes == 0 && procs == 0 {
		if old.Labels[kueue.LabelQueue] != "" && old.Annotations[annotationHold] != "" {
			if err := kueue.SetActive(ctx, h.Cluster, old, true); err != nil {
				return h.explain(err)
			}
		}
		return h.explain(h.change(ctx, old, release))
	}
	release(bundle.Job)
	for _, template := range templates(bundle.Job) {
		if launch := podspec.Variable(podspec.Main(&template.Spec), job.EnvLaunch); launch != nil {
			number, _ := strconv.Atoi(launch.Value)
			launch.Value = strconv.Itoa(number + 1)
		}
	}
	// The new pods do their own preparing.
	err = h.dropPrepareJob(ctx)
	for i := range bundle.ConfigMaps {
		if config := &bundle.ConfigMaps[i]; config.Labels[labelPart] == partStatus {
			err = errors.Join(err, h.Cluster.Patch(ctx, config, client.RawPatch(types.MergePatchType, []byte(`{"data":{"events":""}}`))))
		} else if bundle.Kind == job.KindRecipe {
			err = errors.Join(err, h.Cluster.Update(ctx, config))
		}
	}
	if err != nil {
		return h.explain(err)
	}
	return h.remake(ctx, old, bundle.Job)
}

// remake replaces a job, which is the only way on from Failed. Once begun, it is not to be interrupted.
func (h *handle) remake(ctx context.Context, old, next *v1.PyTorchJob) error {
	next.ObjectMeta = metav1.ObjectMeta{
		Name: old.Name, Namespace: old.Namespace, Labels: next.Labels, Annotations: next.Annotations, OwnerReferences: old.OwnerReferences,
	}
	if next.Status = (v1.JobStatus{}); next.Annotations[annotationCreated] == "" {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, annotationCreated, old.CreationTimestamp.UTC().Format(time.RFC3339))
	}
	for _, template := range templates(next) {
		kueue.ForgetAdmission(template)
	}
	if err := h.Cluster.Create(ctx, next.DeepCopy(), client.DryRunAll); !apierrors.IsAlreadyExists(err) && err != nil {
		return h.explain(err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*removalPatience)
	defer cancel()
	if err := h.entrust(ctx, h.name, nil); err != nil {
		return err
	}
	if err := h.removeJob(ctx, old); err != nil {
		return err
	}
	if err := h.Cluster.Create(ctx, next); err != nil {
		manifest, _ := job.YAML([]any{next})
		return fmt.Errorf("the job was removed and could not be made again: %w\nApply this with kubectl:\n%s", err, manifest)
	}
	return h.entrust(ctx, h.name, next)
}

// removeJob returns when the job and its pods have gone. Nothing is left to save, so they get no grace.
func (h *handle) removeJob(ctx context.Context, j *v1.PyTorchJob) error {
	if err := h.Cluster.Delete(ctx, j, client.PropagationPolicy(metav1.DeletePropagationForeground)); client.IgnoreNotFound(err) != nil {
		return h.explain(err)
	}
	for began := time.Now(); ; {
		var pods corev1.PodList
		_ = h.list(ctx, &pods, client.MatchingLabels{v1.LabelJobName: h.name})
		for i := range pods.Items {
			// A pod on a lost node goes only by force.
			grace := int64(1)
			if time.Since(began) > removalPatience/2 {
				grace = 0
			}
			_ = h.Cluster.Delete(ctx, &pods.Items[i], client.GracePeriodSeconds(grace))
		}
		if err := h.Cluster.Get(ctx, h.Cluster.Key(h.name), new(v1.PyTorchJob)); apierrors.IsNotFound(err) && len(pods.Items) == 0 {
			return nil
		}
		if time.Since(began) > removalPatience || target.Pause(ctx, pace/4) != nil {
			return fmt.Errorf("the job %s is being deleted, and has not gone yet; see `kubectl describe pytorchjob %[1]s`", h.name)
		}
	}
}

func (h *handle) Delete(ctx context.Context, purge bool) (kept string, err error) {
	v, err := h.lookOnce(ctx)
	if err == nil {
		err = h.removeJob(ctx, v.job)
	}
	if client.IgnoreNotFound(err) != nil {
		return "", h.explain(err)
	}
	parts, err := h.parts(ctx, h.name)
	for _, part := range parts {
		err = errors.Join(err, client.IgnoreNotFound(h.Cluster.Delete(ctx, part, inBackground)))
	}
	if err != nil || v == nil || !v.reported {
		return "", h.explain(err)
	}
	doomed := []string{v.stateURI()}
	if kept = v.job.Annotations[annotationOutput]; purge && v.job.Annotations[annotationOwnsOutput] != "" {
		doomed, kept = append(doomed, kept), ""
	}
	v.pods = nil
	session, _, err := h.reach(ctx, v, doomed[0])
	if err != nil {
		h.Screen.Notice(fmt.Sprintf("%s could not be removed: %v", strings.Join(doomed, " and "), err))
		return v.job.Annotations[annotationOutput], nil
	}
	defer session.Close()
	for _, uri := range doomed {
		_, inside, invalid := stage.ParseClaim(uri)
		if err = errors.Join(err, invalid); invalid == nil {
			err = errors.Join(err, session.RemoveAll(ctx, inside))
		}
	}
	return kept, err
}
