package job

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/document"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

// DefaultImage is named by jobs whose recipe names none. Local runs ignore it.
const DefaultImage = "pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime"

const (
	recipeVolume = "recipe"
	scriptVolume = "script"
	recipeFile   = "recipe.json"
	mountRoot    = "/opt/tutti-job"
	// A ConfigMap holds 1 MiB.
	maxScript = 1000 << 10
)

// FromRecipe makes the job that trains r.
func FromRecipe(name string, r *recipe.Recipe) (*Bundle, error) {
	resolved, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return nil, err
	}
	archive, err := trainer.Archive()
	if err != nil {
		return nil, err
	}
	b := newBuilder(KindRecipe, name, r.Placement)
	config := b.mount(recipeVolume, corev1.ConfigMap{Data: map[string]string{recipeFile: string(resolved) + "\n"}})
	code := b.mount("trainer", corev1.ConfigMap{BinaryData: map[string][]byte{trainer.ArchiveName: archive}})
	return b.run(path.Join(code, trainer.ArchiveName), "train", path.Join(config, recipeFile)), nil
}

var notInKey = regexp.MustCompile(`[^-._a-zA-Z0-9]`)

// ScriptPath is where a job made by FromScript sees the file.
func ScriptPath(file string) string {
	return path.Join(mountRoot, scriptVolume, notInKey.ReplaceAllString(filepath.Base(file), "_"))
}

// FromScript makes the job that runs a Python file under torchrun.
func FromScript(name, file string, args []string, placement recipe.Placement) (*Bundle, error) {
	text, err := document.ReadText(file)
	if err != nil {
		return nil, err
	}
	if len(text) > maxScript {
		return nil, document.Problem{File: file, Message: "larger than the 1,000 KiB that a ConfigMap holds; move data out of the script"}
	}
	b := newBuilder(KindScript, name, placement)
	script := ScriptPath(file)
	b.mount(scriptVolume, corev1.ConfigMap{Data: map[string]string{path.Base(script): text}})
	// After "--", torchrun leaves alone the script's flags that abbreviate its own.
	command := []string{"--", script}
	for _, arg := range args {
		command = append(command, literal(arg))
	}
	return b.run(command...), nil
}

// literal keeps Kubernetes from expanding $(NAME) in a user's text.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

type builder struct {
	Bundle
	placement recipe.Placement
	container corev1.Container
	volumes   []corev1.Volume
}

func newBuilder(kind, name string, placement recipe.Placement) *builder {
	b := &builder{placement: placement}
	b.Kind = kind
	b.Job = &v1.PyTorchJob{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1.GroupVersion.String(), Kind: v1.Kind},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}
	b.container = corev1.Container{Name: v1.ContainerName, Image: cmp.Or(placement.Image, DefaultImage)}
	for _, variable := range slices.Sorted(maps.Keys(placement.Env)) {
		b.container.Env = append(b.container.Env, corev1.EnvVar{Name: variable, Value: literal(placement.Env[variable])})
	}
	return b
}

// mount adds a ConfigMap, and returns the folder in which its files appear.
func (b *builder) mount(volume string, files corev1.ConfigMap) string {
	name, at := b.Job.Name+"-"+volume, path.Join(mountRoot, volume)
	b.add(name, files)
	b.volumes = append(b.volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
	}})
	b.container.VolumeMounts = append(b.container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: at})
	return at
}

// run finishes the job. torchrun needs no flags, because it reads the variables that the job's replicas get.
func (b *builder) run(args ...string) *Bundle {
	b.container.Command = append([]string{"torchrun"}, args...)
	b.Job.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{v1.Master: {
		Replicas:      new(int32(1)),
		RestartPolicy: v1.RestartNever,
		Template:      corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{b.container}, Volumes: b.volumes}},
	}}
	p := b.placement
	b.Resize(p.Nodes, cmp.Or(p.Procs, *cmp.Or(p.GPUs, new(0)), 1), p.GPUs)
	return &b.Bundle
}
