package cluster

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// IsOpenShift asks the list of APIs, which every user may read.
func IsOpenShift(c client.Client) bool {
	_, err := c.RESTMapper().RESTMapping(schema.GroupKind{Group: "config.openshift.io", Kind: "ClusterVersion"})
	return err == nil
}
