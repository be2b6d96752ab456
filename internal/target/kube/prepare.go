package kube

import (
	"context"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/fabric"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/kueue"
	"tutti.dev/tutti/internal/podspec"
)

// hold keeps a job from its operator and from Kueue.
func hold(j *v1.PyTorchJob, why string) {
	metav1.SetMetaDataAnnotation(&j.ObjectMeta, annotationHold, why)
	if queue := j.Labels[kueue.LabelQueue]; queue != "" {
		j.Annotations[annotationQueue] = queue
		delete(j.Labels, kueue.LabelQueue)
	}
	j.Spec.RunPolicy.Suspend = new(true)
}

// release undoes hold. Only Kueue may start a job that has a queue.
func release(j *v1.PyTorchJob) {
	if queue := j.Annotations[annotationQueue]; queue != "" {
		metav1.SetMetaDataLabel(&j.ObjectMeta, kueue.LabelQueue, queue)
	}
	j.Spec.RunPolicy.Suspend = new(j.Labels[kueue.LabelQueue] != "")
	delete(j.Annotations, annotationHold)
	delete(j.Annotations, annotationQueue)
}

// addPrepareJob has packages, data and weights fetched before any GPU or quota is held. That Job's pod then releases
// the PyTorchJob, so no client needs to stay. Without it, the job's own pods do the same work.
func (s *Submission) addPrepareJob(ctx context.Context) error {
	template := templates(s.Job)[0].DeepCopy()
	c := podspec.Main(&template.Spec)
	if s.Kind == job.KindManifest || s.target.ray || job.GPUs(c) == 0 && s.Job.Labels[kueue.LabelQueue] == "" {
		return nil
	}
	held := s.Job.DeepCopy()
	hold(held, holdPreparing)
	if s.online {
		// A namespace may insist on a queue, or supply one.
		trial := held.DeepCopy()
		trial.Name, trial.GenerateName, trial.Namespace = "", "tutti-probe-", s.target.namespace()
		if s.target.Cluster.Create(ctx, trial, client.DryRunAll) != nil || trial.Labels[kueue.LabelQueue] != "" {
			s.notice("this namespace queues every job, so packages and data are fetched once it is admitted")
			return nil
		}
	}
	released := held.DeepCopy()
	release(released)
	patch := map[string]any{
		"metadata": map[string]any{"labels": released.Labels, "annotations": map[string]any{annotationHold: nil, annotationQueue: nil}},
		"spec":     map[string]any{"runPolicy": map[string]any{"suspend": released.Spec.RunPolicy.Suspend}},
	}
	if len(released.Labels) == 0 {
		delete(patch["metadata"].(map[string]any), "labels")
	}
	s.Job = held

	c.Command = job.PrepareCommand()
	for _, list := range []corev1.ResourceList{c.Resources.Requests, c.Resources.Limits} {
		maps.DeleteFunc(list, func(name corev1.ResourceName, _ resource.Quantity) bool { return strings.Contains(string(name), "/") })
		// The rest of a GPU node's CPUs and memory may be taken.
		for name, most := range map[corev1.ResourceName]string{corev1.ResourceCPU: "2", corev1.ResourceMemory: "8Gi"} {
			if amount, given := list[name]; given && amount.Cmp(resource.MustParse(most)) > 0 {
				list[name] = resource.MustParse(most)
			}
		}
	}
	delete(template.Annotations, fabric.AnnotationNetworks)
	metav1.SetMetaDataLabel(&template.ObjectMeta, labelRun, s.name)
	template.Labels[labelPart] = partPrepare
	template.Spec.Containers, template.Spec.RestartPolicy = []corev1.Container{*c}, corev1.RestartPolicyNever
	template.Spec.ServiceAccountName = s.addAccount(ctx, partPrepare,
		mayPatch("", "configmaps", s.name+"-"+partStatus), mayPatch(v1.GroupVersion.Group, v1.Plural, s.name))
	s.prepare = &batchv1.Job{ObjectMeta: s.meta(partPrepare), Spec: batchv1.JobSpec{
		Template: *template, BackoffLimit: new(int32(0)),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}},
	}}
	return s.EditAgent(func(a *job.Agent) { a.Release = patch })
}
