package local

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/job/gang"
	"tutti.dev/tutti/internal/k8s/kubejob"
)

const loopback = "127.0.0.1"

// injected is what an operator would add to a replica's containers.
func (p *plan) injected(r gang.Replica, launch gang.Launch) []corev1.EnvVar {
	launch.Host, launch.UID = loopback, p.record.UID
	env := append(gang.Env(p.job, r, launch),
		corev1.EnvVar{Name: "PET_NPROC_PER_NODE", Value: strconv.Itoa(p.procs(r.Role))})
	if p.record.Kind == job.KindRecipe {
		env = append(env,
			corev1.EnvVar{Name: job.EnvState, Value: kubejob.Literal(filepath.Join(filepath.Dir(p.scratch), "state"))},
			corev1.EnvVar{Name: job.EnvLaunch, Value: strconv.Itoa(p.launch)})
	}
	return env
}

// variables resolves a container's environment as the kubelet does.
func (p *plan) variables(r gang.Replica, c corev1.Container, at string, injected []corev1.EnvVar) map[string]string {
	values := map[string]string{}
	for i, source := range c.EnvFrom {
		// A Secret's variables come with the caller's environment.
		if ref := source.ConfigMapRef; ref != nil {
			if config := p.configMap(ref.Name, ref.Optional, fmt.Sprintf("%s.envFrom[%d]", at, i)); config != nil {
				for key, value := range config.Data {
					values[source.Prefix+key] = value
				}
			}
		}
	}
	for i, v := range slices.Concat(c.Env, injected) {
		if v.ValueFrom == nil {
			values[v.Name] = expand(v.Value, values)
		} else if value, ok := p.valueFrom(r, v, fmt.Sprintf("%s.env[%d]", at, i)); ok {
			values[v.Name] = value
		}
	}
	return values
}

var subscript = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.*)'\]$`)

func (p *plan) valueFrom(r gang.Replica, v corev1.EnvVar, at string) (value string, ok bool) {
	switch from := v.ValueFrom; {
	case from.SecretKeyRef != nil:
		value, ok = p.env.lookup(v.Name)
		if !ok && !ptr.Deref(from.SecretKeyRef.Optional, false) {
			p.fault(at, "%s comes from the Secret %s, and there is no cluster here; export %[1]s",
				v.Name, from.SecretKeyRef.Name)
		}
		return value, ok
	case from.ConfigMapKeyRef != nil:
		ref := from.ConfigMapKeyRef
		if config := p.configMap(ref.Name, ref.Optional, at); config != nil {
			if value, ok = config.Data[ref.Key]; !ok && !ptr.Deref(ref.Optional, false) {
				p.fault(at, "the ConfigMap %s has no key %s", ref.Name, ref.Key)
			}
		}
		return value, ok
	case from.FieldRef != nil:
		if value, ok = p.podField(r, from.FieldRef.FieldPath); ok {
			return value, true
		}
	}
	p.fault(at, "%s has a source that exists only on a cluster; give it a value", v.Name)
	return "", false
}

func (p *plan) podField(r gang.Replica, path string) (string, bool) {
	if match := subscript.FindStringSubmatch(path); match != nil {
		template := p.job.Spec.PyTorchReplicaSpecs[r.Role].Template
		if match[1] == "annotations" {
			return template.Annotations[match[2]], true
		}
		return cmp.Or(map[string]string{
			v1.LabelJobName:      p.job.Name,
			v1.LabelReplicaType:  strings.ToLower(string(r.Role)),
			kubejob.LabelRank:    strconv.Itoa(r.Rank),
			v1.LabelReplicaIndex: strconv.Itoa(r.Index),
		}[match[2]], template.Labels[match[2]]), true
	}
	value, ok := map[string]string{
		"metadata.name": r.Name, "metadata.namespace": cmp.Or(p.job.Namespace, "default"), "metadata.uid": p.record.UID,
		"spec.nodeName": "localhost", "status.podIP": loopback, "status.hostIP": loopback,
	}[path]
	return value, ok
}

func (p *plan) configMap(name string, optional *bool, at string) *corev1.ConfigMap {
	config := bundleOf(p.record).ConfigMap(name)
	if config == nil && !ptr.Deref(optional, false) {
		p.fault(at,
			"the ConfigMap %s is not among the files; add its manifest, or the script that it holds, to the command",
			name)
	}
	return config
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) as Kubernetes does: $$ is a dollar, and an unknown name stays as it is.
func expand(text string, values map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(found string) string {
		if found == "$$" {
			return "$"
		}
		if value, ok := values[found[2:len(found)-1]]; ok {
			return value
		}
		return found
	})
}

// Variables of a job in which tutti itself may be running.
var outerJob = regexp.MustCompile(`^(PET_\w+|TORCHELASTIC_\w+|MASTER_ADDR|MASTER_PORT|(LOCAL_)?(RANK|WORLD_SIZE)|` +
	`TUTTI_(STATE|GENERATION|PULSES|SCRIPT|FUNCTION_INPUTS|POD_\w+))=`)

// environ is a process's whole environment. Of two entries with one name, the later counts.
func (p *plan) environ(r gang.Replica, variables map[string]string, rewrite func(string) string) []string {
	// Idle threads spin for milliseconds by default, which stalls two runs that share the machine.
	env := []string{"OMP_NUM_THREADS=" + strconv.Itoa(max(1, p.hardware.CPUs/p.ranks())), "GOMP_SPINCOUNT=10000"}
	env = append(env, slices.DeleteFunc(os.Environ(), outerJob.MatchString)...)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+rewrite(variables[name]))
	}
	device := "lo"
	if runtime.GOOS == "darwin" {
		device = "lo0"
	}
	path := []string{filepath.Join(p.scratch, shimFolder), filepath.Dir(p.env.python),
		cmp.Or(variables["PATH"], os.Getenv("PATH"))}
	return slices.Concat(env, p.deviceEnv(r), p.scriptEnv(variables), []string{
		"PATH=" + strings.Join(path, ":"),
		"GLOO_SOCKET_IFNAME=" + device, "NCCL_SOCKET_IFNAME=" + device,
		// torchrun then marks each rank's output, which lets the supervisor sort it.
		"PET_TEE=3", "PET_LOG_DIR=" + filepath.Join(p.scratch, r.Name, "torchrun"),
		"TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE=" + string(rankOpens) + "${rank}" + string(rankCloses),
	})
}
