package kube

import (
	"context"
	"encoding/json"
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
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/k8s/kueue"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube/workload"
)

const removalTimeout = 3 * time.Minute

// change carries over edits to a job's labels, annotations and suspension, which are all that can change in place.
func (h *handle) change(ctx context.Context, v *view, edit func(*v1.PyTorchJob)) error {
	edited := v.spec.DeepCopy()
	edit(edited)
	patch, _ := json.Marshal(holdPatch(h.kind, v.spec, edited))
	return h.explain(h.Cluster.Patch(ctx, v.stored.Object.DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
}

func (h *handle) dropPrepareJob(ctx context.Context) error {
	prepare := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: h.namespace(), Name: h.name + "-" + partPrepare}}
	return client.IgnoreNotFound(h.Cluster.Delete(ctx, prepare, inBackground))
}

// Stop takes a queued job out of its queue too, or Kueue would start it again.
func (h *handle) Stop(ctx context.Context, _ run.Request) error {
	v, err := h.look(ctx)
	if err != nil || v.status().State.Stopped() {
		return err
	}
	if v.spec.Annotations[annotationHold] == holdPreparing {
		if err := h.dropPrepareJob(ctx); err != nil {
			return h.explain(err)
		}
	}
	queued := v.spec.Labels[kueue.LabelQueue] != ""
	if queued && kueue.SetActive(ctx, h.Cluster, v.spec, false) == nil {
		return h.change(ctx, v, func(spec *v1.PyTorchJob) {
			metav1.SetMetaDataAnnotation(&spec.ObjectMeta, annotationHold, holdSuspended)
			noteStop(spec)
		})
	}
	err = h.change(ctx, v, func(spec *v1.PyTorchJob) {
		hold(spec, holdSuspended)
		noteStop(spec)
	})
	if err != nil || !queued {
		return err
	}
	// A namespace's admin may not touch the Workload. It holds the quota until the job itself has gone.
	for {
		v, err := h.look(ctx)
		if err != nil || v.state.Finished() {
			return err
		}
		if !v.anyAlive() {
			return h.remake(ctx, v, kubejob.Bundle{Kind: v.kind(), Job: v.spec.DeepCopy()})
		}
		if err := target.Pause(ctx, pace); err != nil {
			return err
		}
	}
}

func (h *handle) Resume(ctx context.Context, nodes, procs int) error {
	v, err := h.recent(ctx)
	if err != nil {
		return err
	}
	bundle, err := h.bundleOf(ctx, v)
	if err != nil {
		return err
	}
	if job.IsForeign(bundle.Kind) {
		bundle.Kind = job.KindManifest
	}
	if err := bundle.ResizeForResume(nodes, procs); err != nil {
		return target.UsageError{Err: err}
	}
	h.resumedAt = time.Now()
	resume := func(spec *v1.PyTorchJob) {
		release(spec)
		notePause(spec, v.status())
	}
	held := v.spec.Annotations[annotationHold]
	if !v.state.Finished() && held != holdPreparing && nodes == 0 && procs == 0 {
		if v.spec.Labels[kueue.LabelQueue] != "" && held != "" {
			if err := kueue.SetActive(ctx, h.Cluster, v.spec, true); err != nil {
				return h.explain(err)
			}
		}
		return h.change(ctx, v, resume)
	}
	resume(bundle.Job)
	// No prepare Job runs again: the new pods install and fetch what they need.
	err = h.dropPrepareJob(ctx)
	for i := range bundle.ConfigMaps {
		config := &bundle.ConfigMaps[i]
		if config.Labels[labelPart] == partStatus {
			emptied := client.RawPatch(types.MergePatchType, []byte(`{"data":{"events":""}}`))
			err = errors.Join(err, h.Cluster.Patch(ctx, config, emptied))
		} else if bundle.Kind == job.KindRecipe {
			err = errors.Join(err, h.Cluster.Update(ctx, config))
		}
	}
	if err != nil {
		return h.explain(err)
	}
	return h.remake(ctx, v, *bundle)
}

// remake deletes and recreates a job, since a Failed one cannot be restarted. Once begun, it ignores interrupts.
func (h *handle) remake(ctx context.Context, old *view, next kubejob.Bundle) error {
	if next.Job.Annotations[annotationCreated] == "" {
		created := old.spec.CreationTimestamp.UTC().Format(time.RFC3339)
		metav1.SetMetaDataAnnotation(&next.Job.ObjectMeta, annotationCreated, created)
	}
	metav1.SetMetaDataAnnotation(&next.Job.ObjectMeta, annotationEarlierRestarts,
		strconv.Itoa(old.controllersRestarts()))
	for _, template := range workload.Templates(next.Job) {
		kueue.ForgetAdmission(template)
		// A new job counts attempts from 0 again, so its agents would take themselves for stragglers.
		if launch := podspec.Variable(podspec.Main(&template.Spec), job.EnvLaunch); launch != nil {
			number, _ := strconv.Atoi(launch.Value)
			launch.Value = strconv.Itoa(number + 1)
		}
	}
	built, err := h.kind.Build(ctx, workload.Request{Cluster: h.Cluster, Bundle: next, Base: old.stored})
	if err != nil {
		return target.UsageError{Err: err}
	}
	err = h.Cluster.Create(ctx, built.Job.DeepCopyObject().(client.Object), client.DryRunAll)
	if client.IgnoreAlreadyExists(err) != nil {
		return h.explain(err)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*removalTimeout)
	defer cancel()
	if err := h.setOwners(ctx, h.name); err != nil {
		return err
	}
	if err := h.removeJob(ctx, old); err != nil {
		return err
	}
	if err := h.Cluster.Create(ctx, built.Job); err != nil {
		manifest, _ := kubejob.YAML([]any{built.Job})
		return fmt.Errorf("the job was removed and could not be made again: %w\nApply this with kubectl:\n%s",
			err, manifest)
	}
	return h.setOwners(ctx, h.name, workload.OwnerReference(h.kind, built.Job))
}

// removeJob returns when the job and its pods have gone. Nothing is left to save, so they get no grace.
func (h *handle) removeJob(ctx context.Context, v *view) error {
	object := v.stored.Object.DeepCopy()
	err := h.Cluster.Delete(ctx, object, client.PropagationPolicy(metav1.DeletePropagationForeground))
	if client.IgnoreNotFound(err) != nil {
		return h.explain(err)
	}
	for began := time.Now(); ; {
		var pods corev1.PodList
		_ = h.list(ctx, &pods, client.MatchingLabels{v.info.PodLabel: h.name})
		for i := range pods.Items {
			// A pod on a lost node goes only by force.
			grace := int64(1)
			if time.Since(began) > removalTimeout/2 {
				grace = 0
			}
			_ = h.Cluster.Delete(ctx, &pods.Items[i], client.GracePeriodSeconds(grace))
		}
		err := h.Cluster.Get(ctx, h.Cluster.Key(h.name), v.info.Object())
		if apierrors.IsNotFound(err) && len(pods.Items) == 0 {
			return nil
		}
		if time.Since(began) > removalTimeout || target.Pause(ctx, pace/4) != nil {
			return fmt.Errorf("the job %s is being deleted, and has not gone yet; see `kubectl describe %s %[1]s`",
				h.name, v.info.Name)
		}
	}
}

func (h *handle) Delete(ctx context.Context, purge bool) (kept string, err error) {
	v, err := h.lookOnce(ctx)
	if err == nil {
		// The parts go last: Trainer's webhook keeps a TrainJob from ending once its runtime has gone.
		err = h.setOwners(ctx, h.name)
	}
	if err == nil {
		err = h.removeJob(ctx, v)
	}
	if client.IgnoreNotFound(err) != nil {
		return "", h.explain(err)
	}
	parts, err := h.parts(ctx, h.name)
	for _, part := range parts {
		err = errors.Join(err, client.IgnoreNotFound(h.Cluster.Delete(ctx, part, inBackground)))
	}
	if err != nil || v == nil || !v.reported && !v.digestOnClaim() {
		return "", h.explain(err)
	}
	return h.deleteFiles(ctx, v, purge)
}

func (h *handle) deleteFiles(ctx context.Context, v *view, purge bool) (kept string, err error) {
	doomed := []string{v.stateURI()}
	output := v.status().OutputDir
	kept = output
	if purge && output != "" && v.spec.Annotations[annotationOwnsOutput] != "" {
		doomed, kept = append(doomed, kept), ""
	}
	v.state.Pods = nil
	session, _, err := h.reach(ctx, v, doomed[0])
	if err != nil {
		h.Reporter.Notice(fmt.Sprintf("%s could not be removed: %v", strings.Join(doomed, " and "), err))
		return output, nil
	}
	defer session.Close()
	if len(doomed) > 1 && isOutputTaken(ctx, session, doomed[0], doomed[1]) {
		doomed, kept = doomed[:1], doomed[1]
	}
	for _, uri := range doomed {
		_, inside, invalid := stage.ParseClaim(uri)
		err = errors.Join(err, invalid)
		if invalid == nil {
			err = errors.Join(err, session.RemoveAll(ctx, inside))
		}
	}
	return kept, err
}
