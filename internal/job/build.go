package job

import (
	"cmp"
	"maps"
	"math"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job/backend"
	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/k8s/defaultimage"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/document"
	"tutti.dev/tutti/trainer"
)

var namesTorch = regexp.MustCompile(`^torch\s*(==|@)`)

// ImageNeeds says what the image of a recipe, or with nil of a script, must have.
func ImageNeeds(r *recipe.Recipe, p recipe.Placement) defaultimage.Needs {
	needs := defaultimage.Needs{GPUResource: p.GPUResource, GPUs: ptr.Deref(p.GPUs, 0) > 0, RDMA: len(p.Networks) > 0}
	needs.OwnTorch = slices.ContainsFunc(p.Packages, namesTorch.MatchString)
	if r != nil {
		software := backend.Of(r).Needs(ptr.Deref(p.GPUs, 0))
		needs.Backend, needs.DeepSpeed = software.Images, software.DeepSpeed
	}
	return needs
}

const (
	trainerPath = mountRoot + "/trainer/" + trainer.ArchiveName
	agentPath   = mountRoot + "/" + recipeVolume + "/" + agentFile

	recipeVolume = "recipe"
	scriptVolume = "script"
	recipeFile   = "recipe.json"
	mountRoot    = "/opt/tutti-job"
	// A ConfigMap holds 1 MiB.
	maxScript = 1000 << 10
)

// FromRecipe makes the job that trains r.
func FromRecipe(name string, r *recipe.Recipe) (*Bundle, error) {
	resolved, err := asJSON(r)
	if err != nil {
		return nil, err
	}
	b, command := newBuilder(KindRecipe, name, r.Placement), backend.Of(r).Command()
	return b.underAgent(recipeAgent(name, r), map[string]string{recipeFile: resolved}, trainerPath, command, path.Join(mountRoot, recipeVolume, recipeFile))
}

// PrepareCommand readies shared storage for a job that has an agent.
func PrepareCommand() []string { return []string{"python3", trainerPath, "prepare", agentPath} }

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
	agent, policy := scriptAgent(name, placement), v1.RestartNever
	if agent.MaxRestarts > 0 {
		policy = v1.RestartOnFailure
	}
	if placement.Silence > 0 {
		b.Job.Annotations = map[string]string{v1.AnnotationStallTimeout: placement.Silence.String()}
	}
	return b.finish(agent, policy, append([]string{"torchrun"}, scriptArgs(script, args)...)), nil
}

// FromCode is FromScript for a cluster, to which files of the script's folder must be uploaded too.
func FromCode(name, file string, files, args []string, placement recipe.Placement) (*Bundle, error) {
	archive, err := packCode(file, files)
	if err != nil {
		return nil, err
	}
	b := newBuilder(KindScript, name, placement)
	agent := scriptAgent(name, placement)
	agent.NeedsGPU = ptr.Deref(placement.GPUs, 0) > 0
	agent.Code = path.Join(b.mount(scriptVolume, corev1.ConfigMap{BinaryData: map[string][]byte{codeFile: archive}}), codeFile)
	return b.underAgent(agent, map[string]string{}, scriptArgs("./"+filepath.Base(file), args)...)
}

// scriptArgs starts with "--", after which torchrun leaves alone the script's flags that abbreviate its own.
func scriptArgs(script string, args []string) []string {
	command := []string{"--"}
	for _, arg := range append([]string{script}, args...) {
		// torchrun has macros of its own, with the same escape.
		command = append(command, Literal(Literal(arg)))
	}
	return command
}

// Literal keeps Kubernetes from expanding $(NAME) in a user's text.
func Literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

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
	// A target that uses images has named one by now.
	image := cmp.Or(placement.Image, defaultimage.BuiltIn(false).For(ImageNeeds(nil, placement)))
	b.container = corev1.Container{Name: v1.ContainerName, Image: image}
	for _, variable := range slices.Sorted(maps.Keys(placement.Env)) {
		b.container.Env = append(b.container.Env, corev1.EnvVar{Name: variable, Value: Literal(placement.Env[variable])})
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

// underAgent finishes a job whose replicas regroup by themselves. An operator restarts only what was killed or
// evicted, because the agent exits below 128 when trying again is useless.
func (b *builder) underAgent(agent Agent, files map[string]string, args ...string) (*Bundle, error) {
	parts, err := trainer.Parts()
	if err == nil {
		files[agentFile], err = asJSON(agent)
	}
	if err != nil {
		return nil, err
	}
	b.mount(recipeVolume, corev1.ConfigMap{Data: files})
	for _, part := range parts {
		b.mount(part.Folder, corev1.ConfigMap{BinaryData: map[string][]byte{trainer.ArchiveName: part.Archive}})
	}
	policy := v1.RestartExitCode
	if agent.MaxRestarts == 0 {
		policy = v1.RestartNever
	}
	return b.finish(agent, policy, append([]string{"python3", trainerPath, "agent", agentPath, "--", "torchrun"}, args...)), nil
}

// finish gives torchrun no flags, because it reads the variables that the job's replicas get.
func (b *builder) finish(agent Agent, policy v1.RestartPolicy, command []string) *Bundle {
	b.container.Command = command
	if policy != v1.RestartNever {
		b.Job.Spec.RunPolicy.BackoffLimit = new(int32(agent.MaxRestarts))
	}
	b.Job.Spec.PyTorchReplicaSpecs = map[v1.ReplicaType]*v1.ReplicaSpec{v1.Master: {
		Replicas:      new(int32(1)),
		RestartPolicy: policy,
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			Containers: []corev1.Container{b.container}, Volumes: b.volumes,
			TerminationGracePeriodSeconds: new(int64(math.Ceil(agent.GraceSeconds))),
		}},
	}}
	p := b.placement
	if p.GPUResource != "" {
		gang.Container(b.Job, v1.Master).Resources.Limits = corev1.ResourceList{corev1.ResourceName(p.GPUResource): {}}
	}
	b.Resize(p.Nodes, cmp.Or(p.Procs, *cmp.Or(p.GPUs, new(0)), 1), cmp.Or(p.GPUs, new(0)))
	return &b.Bundle
}
