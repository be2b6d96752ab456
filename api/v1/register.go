// Package v1 holds the kubeflow.org/v1 PyTorchJob, in the wire format of Kubeflow's Training Operator.
//
// tutti adds nothing to the spec: its options are annotations, and its own state is status.gang.
//
// +groupName=kubeflow.org
// +kubebuilder:object:generate=true
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The resource's names.
const (
	Kind   = "PyTorchJob"
	Plural = "pytorchjobs"
)

// GroupVersion is the API group and version of PyTorchJob.
var GroupVersion = schema.GroupVersion{Group: "kubeflow.org", Version: "v1"}

// AddToScheme registers PyTorchJob and its list.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion, &PyTorchJob{}, &PyTorchJobList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}
