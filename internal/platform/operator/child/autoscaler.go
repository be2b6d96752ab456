package child

import (
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/gang"
)

// AutoscalerKind is the kind of what Autoscaler builds.
var AutoscalerKind = autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler")

// Autoscaler builds the job's HorizontalPodAutoscaler, or returns nil when the job has no metrics.
func Autoscaler(job *v1.PyTorchJob) (*unstructured.Unstructured, error) {
	policy := job.Spec.ElasticPolicy
	if policy == nil || len(policy.Metrics) == 0 {
		return nil, nil
	}
	least, most := gang.ElasticBounds(job)
	return companion(job, AutoscalerKind, &autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{
			APIVersion: v1.GroupVersion.String(),
			Kind:       v1.Kind,
			Name:       job.Name,
		},
		MinReplicas: &least,
		MaxReplicas: most,
		Metrics:     policy.Metrics,
	})
}

// companion builds an object that has its job's name.
func companion(job *v1.PyTorchJob, kind schema.GroupVersionKind, spec any) (*unstructured.Unstructured, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(spec)
	if err != nil {
		return nil, err
	}
	meta := ownedBy(job, job.Name, JobLabels(job))
	object := &unstructured.Unstructured{Object: map[string]any{"spec": fields}}
	object.SetGroupVersionKind(kind)
	object.SetName(meta.Name)
	object.SetNamespace(meta.Namespace)
	object.SetLabels(meta.Labels)
	object.SetOwnerReferences(meta.OwnerReferences)
	return object, nil
}
