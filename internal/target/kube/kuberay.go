package kube

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/cluster"
	"tutti.dev/tutti/internal/display"
	"tutti.dev/tutti/internal/gang"
	"tutti.dev/tutti/internal/podspec"
)

var errForeignRayJob = errors.New("that is a RayJob which tutti did not start")

// OnKubeRay is a namespace whose runs are RayJobs. All else is as for PyTorchJobs. c may be nil for a dry run.
func OnKubeRay(c *cluster.Cluster, screen display.Screen) *Target {
	if c != nil {
		c = new(*c)
		c.WithWatch = asRayJobs{c.WithWatch}
	}
	return &Target{Cluster: c, Screen: screen, ray: true}
}

// asRayJobs stores each PyTorchJob as a RayJob.
type asRayJobs struct{ client.WithWatch }

func rayJobNamed(key client.ObjectKey) *unstructured.Unstructured {
	object := new(unstructured.Unstructured)
	object.SetGroupVersionKind(rayJobKind)
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return object
}

func (c asRayJobs) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	j, isJob := into.(*v1.PyTorchJob)
	if !isJob {
		return c.WithWatch.Get(ctx, key, into, options...)
	}
	stored := rayJobNamed(key)
	if err := c.WithWatch.Get(ctx, key, stored, options...); err != nil {
		return err
	}
	return fromRayJob(stored, j)
}

func (c asRayJobs) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	jobs, areJobs := into.(*v1.PyTorchJobList)
	if !areJobs {
		return c.WithWatch.List(ctx, into, options...)
	}
	var stored unstructured.UnstructuredList
	stored.SetGroupVersionKind(rayJobKind.GroupVersion().WithKind(rayJobKind.Kind + "List"))
	err := c.WithWatch.List(ctx, &stored, options...)
	for i := range stored.Items {
		if j := new(v1.PyTorchJob); fromRayJob(&stored.Items[i], j) == nil {
			jobs.Items = append(jobs.Items, *j)
		}
	}
	return err
}

func (c asRayJobs) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	j, isJob := object.(*v1.PyTorchJob)
	if !isJob {
		return c.WithWatch.Create(ctx, object, options...)
	}
	stored, err := toRayJob(j)
	if err == nil {
		err = c.WithWatch.Create(ctx, stored, options...)
	}
	if err != nil {
		return err
	}
	return fromRayJob(stored, j)
}

// Patch carries over all that tutti changes in a stored job: its metadata, and whether it is suspended.
func (c asRayJobs) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	j, isJob := object.(*v1.PyTorchJob)
	if !isJob {
		return c.WithWatch.Patch(ctx, object, patch, options...)
	}
	var change struct {
		Metadata json.RawMessage `json:"metadata,omitempty"`
		Spec     struct {
			RunPolicy json.RawMessage `json:"runPolicy"`
		} `json:"spec"`
	}
	text, err := patch.Data(j)
	if err = errors.Join(err, json.Unmarshal(text, &change)); err != nil {
		return err
	}
	parts := map[string]json.RawMessage{"metadata": change.Metadata, "spec": change.Spec.RunPolicy}
	for name, part := range parts {
		if part == nil {
			delete(parts, name)
		}
	}
	text, _ = json.Marshal(parts)
	stored := rayJobNamed(client.ObjectKeyFromObject(j))
	if err := c.WithWatch.Patch(ctx, stored, client.RawPatch(types.MergePatchType, text), options...); err != nil {
		return err
	}
	return fromRayJob(stored, j)
}

func (c asRayJobs) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	if _, isJob := object.(*v1.PyTorchJob); isJob {
		object = rayJobNamed(client.ObjectKeyFromObject(object))
	}
	return c.WithWatch.Delete(ctx, object, options...)
}

// takeRayPod sorts a RayJob's pods. The submitter's log is the driver's, which has all ranks' output, so it stands for
// the job. It is known by the id of its Ray job, like the driver's copy of that output.
func (v *view) takeRayPod(pod corev1.Pod) {
	if pod.Labels[labelPart] != partSubmitter {
		v.nodes = append(v.nodes, pod)
		return
	}
	if id := podspec.Variable(podspec.Main(&pod.Spec), "RAY_JOB_SUBMISSION_ID"); id != nil {
		pod.UID = types.UID(id.Value)
	}
	// A submitter that is tried again prints the whole log again.
	if len(v.pods) == 0 || v.pods[0].CreationTimestamp.Before(&pod.CreationTimestamp) {
		v.pods = []corev1.Pod{pod}
	}
}

// replicaPod is the pod in which a replica runs, or nil. On Ray, any worker may have any replica.
func (v *view) replicaPod(at int) *corev1.Pod {
	if !v.ray {
		return v.pod(gang.Replicas(v.job)[at].Name)
	}
	workers := slices.DeleteFunc(slices.Clone(v.nodes), func(p corev1.Pod) bool { return p.Labels[labelPart] != partWorker })
	if at >= len(workers) || v.job.Status.Finished() {
		return nil
	}
	return &workers[at]
}

func (t *Target) ownerReference(j *v1.PyTorchJob) metav1.OwnerReference {
	kind := v1.GroupVersion.WithKind(v1.Kind)
	if t.ray {
		kind = rayJobKind
	}
	return metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: j.Name, UID: j.UID}
}
