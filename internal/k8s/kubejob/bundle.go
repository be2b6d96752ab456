// Package kubejob has a job in Kubernetes' types: a PyTorchJob and ConfigMaps, made from a job.Job or read from users'
// manifests. Workload kinds are built from this form, the local supervisor runs it, and all targets store it.
package kubejob

import (
	"bytes"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/recipe"
)

// LabelRank holds a replica's node rank. Only the pods of a local run have it.
const LabelRank = "tutti.dev/rank"

// Bundle is a PyTorchJob with its ConfigMaps. Its JSON is part of stored formats.
type Bundle struct {
	Kind       string             `json:"kind"`
	Job        *v1.PyTorchJob     `json:"job"`
	ConfigMaps []corev1.ConfigMap `json:"config_maps"`
}

// ConfigMap returns the ConfigMap of that name, or nil.
func (b *Bundle) ConfigMap(name string) *corev1.ConfigMap {
	for i := range b.ConfigMaps {
		if b.ConfigMaps[i].Name == name {
			return &b.ConfigMaps[i]
		}
	}
	return nil
}

func (b *Bundle) add(name string, config corev1.ConfigMap) {
	config.APIVersion, config.Kind, config.Name, config.Namespace = "v1", "ConfigMap", name, b.Job.Namespace
	b.ConfigMaps = append(b.ConfigMaps, config)
}

// Recipe is that of the job that the bundle describes.
func (b *Bundle) Recipe() (*recipe.Recipe, error) { return b.Describe().Recipe() }

// Objects lists the ConfigMaps and then the job, which is the order in which to apply them.
func (b *Bundle) Objects() []any {
	var objects []any
	for i := range b.ConfigMaps {
		objects = append(objects, &b.ConfigMaps[i])
	}
	return append(objects, b.Job)
}

// YAML returns objects as a stream of documents.
func YAML(objects []any) ([]byte, error) {
	var documents [][]byte
	for _, object := range objects {
		text, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		documents = append(documents, text)
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

// Literal keeps Kubernetes from expanding $(NAME) in a user's text.
func Literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// Plain undoes Literal.
func Plain(text string) string { return strings.ReplaceAll(text, "$$", "$") }
