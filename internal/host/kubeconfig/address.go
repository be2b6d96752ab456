// Package kubeconfig names a cluster and a namespace, without depending on a Kubernetes client.
package kubeconfig

// Address says which cluster and namespace is meant. What is empty comes from the kubeconfig, or from the pod in
// which this process runs.
type Address struct {
	Kubeconfig string `json:"kubeconfig,omitempty"`
	Context    string `json:"context,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Server     string `json:"server,omitempty"`
	CA         string `json:"certificate_authority,omitempty"`
	Token      string `json:"-"`
}

// Same reports whether two filled-in addresses name one namespace.
func (a Address) Same(b Address) bool {
	return a.Context == b.Context && a.Server == b.Server && a.Namespace == b.Namespace
}
