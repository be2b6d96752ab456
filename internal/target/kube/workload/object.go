package workload

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/gang"
)

// Convert copies a value into another type through JSON.
func Convert(from, into any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// Unstructured turns a value that has apiVersion and kind into an object.
func Unstructured(value any) (*unstructured.Unstructured, error) {
	object := new(unstructured.Unstructured)
	return object, Convert(value, object)
}

// NewMeta keeps of metadata what may go into an object that is to be created.
func NewMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	meta = *meta.DeepCopy()
	return metav1.ObjectMeta{
		Name: meta.Name, Namespace: meta.Namespace, Labels: meta.Labels, Annotations: meta.Annotations,
		OwnerReferences: meta.OwnerReferences,
	}
}

// OwnerReference refers to a stored job.
func OwnerReference(kind Kind, object metav1.Object) metav1.OwnerReference {
	info := kind.Info()
	return metav1.OwnerReference{
		APIVersion: info.GroupVersion().String(), Kind: info.Kind, Name: object.GetName(), UID: object.GetUID(),
	}
}

// Templates point into a spec, the leader's first.
func Templates(spec *v1.PyTorchJob) []*corev1.PodTemplateSpec {
	var all []*corev1.PodTemplateSpec
	for _, role := range gang.Roles {
		if replicas := spec.Spec.PyTorchReplicaSpecs[role]; replicas != nil {
			all = append(all, &replicas.Template)
		}
	}
	return all
}

// ReplicaNames are the names that a spec gives its replicas.
func ReplicaNames(spec *v1.PyTorchJob) []string {
	var names []string
	for _, replica := range gang.Replicas(spec) {
		names = append(names, replica.Name)
	}
	return names
}

// TemplateChange is the strategic merge patch that turns one pod template into another.
func TemplateChange(before, after *corev1.PodTemplateSpec) ([]byte, error) {
	original, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	modified, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(original, modified, before)
}

// PatchTemplate applies a strategic merge patch.
func PatchTemplate(template *corev1.PodTemplateSpec, patch []byte) error {
	original, err := json.Marshal(template)
	if err != nil {
		return err
	}
	merged, err := strategicpatch.StrategicMergePatch(original, patch, template)
	if err != nil {
		return err
	}
	*template = corev1.PodTemplateSpec{}
	return json.Unmarshal(merged, template)
}
