// Package job turns a recipe, a script or manifests into a Bundle: pod templates in a PyTorchJob's shape, and ConfigMaps.
package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/recipe"
)

// What a bundle was made from.
const (
	KindRecipe   = "recipe"
	KindScript   = "script"
	KindManifest = "manifest"
)

// IsForeign reports whether a status's kind is that of a job which tutti did not create. It then names the workload.
func IsForeign(kind string) bool {
	return kind != KindRecipe && kind != KindScript && kind != KindManifest
}

// LabelRank holds a replica's node rank. Only the pods of a local run have it.
const LabelRank = "tutti.dev/rank"

// Bundle is all that a target needs to run a job.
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

// Recipe returns the resolved recipe that the bundle trains, or nil for a script or a manifest.
func (b *Bundle) Recipe() (*recipe.Recipe, error) {
	if b.Kind != KindRecipe {
		return nil, nil
	}
	config := b.ConfigMap(b.Job.Name + "-" + recipeVolume)
	if config == nil {
		return nil, fmt.Errorf("the job %s has lost its recipe", b.Job.Name)
	}
	r := new(recipe.Recipe)
	return r, json.Unmarshal([]byte(config.Data[recipeFile]), r)
}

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

// MaxName leaves room for "-worker-4095" within the 63 characters of a host name.
const MaxName = 50

var (
	validName = regexp.MustCompile(`^[a-z]([a-z0-9-]*[a-z0-9])?$`)
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
)

// CheckName refuses a name that could not be a job's.
func CheckName(name string) error {
	if len(name) > MaxName || !validName.MatchString(name) {
		return fmt.Errorf("the name %q must be up to %d lower-case letters, digits and '-', and start with a letter; try %s",
			name, MaxName, NameFrom(name))
	}
	return nil
}

// NameFrom makes a valid name of any text, with room for a number after it.
func NameFrom(text string) string {
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(text), "-"), "-")
	if name == "" || name[0] < 'a' {
		name = "run-" + name
	}
	return strings.TrimRight(name[:min(len(name), MaxName-6)], "-")
}
