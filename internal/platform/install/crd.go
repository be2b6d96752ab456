package install

import (
	extv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"tutti.dev/tutti/deploy"
)

// CRD returns the PyTorchJob resource's definition. It refuses what gang.ValidateSpec refuses.
func CRD() *extv1.CustomResourceDefinition {
	crd := new(extv1.CustomResourceDefinition)
	if err := yaml.UnmarshalStrict(deploy.CRD, crd); err != nil {
		panic("deploy/crd.yaml is damaged: " + err.Error())
	}
	return crd
}
