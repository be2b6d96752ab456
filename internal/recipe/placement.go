package recipe

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/recipe/keys"
)

// Placement says where and how a run runs. Procs, GPUs, CPU and Memory are per node; zero and nil leave a choice to
// the target. A job on a cluster keeps it as JSON, under its fields' names.
type Placement struct {
	Name  string
	Nodes int
	Procs int
	GPUs  *int
	Image string
	Env   map[string]string

	MaxRestarts *int
	// Silence is for scripts what Hang is for recipes: the least time without progress that counts as a failure.
	Grace, Silence time.Duration
	Hang           *time.Duration

	Cluster
	Ray
}

// Ray holds the settings that mean something only on a running Ray cluster.
type Ray struct {
	Python string
	// Shared lists folders that all nodes see.
	Shared       []string
	StartTimeout time.Duration
}

// IsShared reports whether all nodes see a path.
func (r Ray) IsShared(name string) bool {
	return slices.ContainsFunc(r.Shared,
		func(at string) bool { return strings.HasPrefix(path.Clean(name)+"/", path.Clean(at)+"/") })
}

// Cluster holds the settings that mean something only on Kubernetes.
type Cluster struct {
	// Workload names the kind of job, and Runtime what a TrainJob builds on.
	Workload, Runtime                 string
	CPU, Memory, GPUResource          string
	Queue, Priority                   string
	Networks                          []string
	Labels, Annotations, NodeSelector map[string]string
	Tolerations                       []corev1.Toleration
	// PodTemplate is a strategic merge patch.
	PodTemplate map[string]any
	// Volumes maps claims to mount paths.
	Volumes                                 map[string]string
	StorageClaim, StorageClass, StorageSize string
	Secrets, PullSecrets                    []string
	ServiceAccount, CAConfigMap             string
	// S3Secret is NAME or NAME/KEY.
	S3Secret     string
	Packages     []string
	PackageIndex string
	// RunAsUser is nil to choose by the cluster, and 0 to leave the user to the cluster or the image.
	RunAsUser *int
	// NetworkPolicy is nil to make one wherever the user may.
	NetworkPolicy *bool
}

// ClaimOf returns the claim that holds a path of the pod, and the path within it.
func (c Cluster) ClaimOf(name string) (claim, inside string) {
	longest := ""
	for candidate, at := range c.Volumes {
		if rest, ok := strings.CutPrefix(path.Clean(name)+"/", path.Clean(at)+"/"); ok && len(at) > len(longest) {
			longest, claim, inside = at, candidate, strings.TrimSuffix(rest, "/")
		}
	}
	return claim, inside
}

// URIOf turns a path of the pod into a pvc:// URI, or "" if it is on no claim.
func (c Cluster) URIOf(name string) string {
	if claim, inside := c.ClaimOf(name); claim != "" {
		return "pvc://" + path.Join(claim, inside)
	}
	return ""
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// SettlePlacement checks the keys that say where and how the run runs.
func (d *Draft) SettlePlacement() {
	settleWidth(d)
	p := &d.Placement
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		if secret.Named(name) {
			d.Fail("tutti.env", "%s looks like a secret, and would be written to the job; "+
				"export it in your shell, or name its Secret in tutti.secrets", name)
		} else if !variableName.MatchString(name) {
			d.Fail("tutti.env", "%q is not a variable's name", name)
		}
	}
	taken := map[string]bool{}
	for _, claim := range slices.Sorted(maps.Keys(p.Volumes)) {
		switch at := path.Clean(p.Volumes[claim]); {
		case len(validation.IsDNS1123Subdomain(claim)) > 0:
			d.Fail("tutti.volumes", "%q is not a claim's name; write `CLAIM: /mount/path`", claim)
		case !path.IsAbs(at) || at == "/" || taken[at]:
			d.Fail("tutti.volumes", "%s needs an absolute mount path of its own, such as /mnt/%[1]s", claim)
		default:
			taken[at], p.Volumes[claim] = true, at
		}
	}
	if slices.ContainsFunc(p.Shared, func(at string) bool { return !path.IsAbs(at) || path.Clean(at) == "/" }) {
		d.Fail("tutti.shared", "expected absolute paths of folders, such as /mnt/shared")
	}
	ignoreOtherTargets(d)
}

func ignoreOtherTargets(d *Draft) {
	p, target := &d.Placement, d.options.Target
	if !target.PreparedNodes {
		d.Ignore("this run is not on a running Ray cluster", "tutti.python", "tutti.shared", "tutti.start_timeout")
		p.Ray = Ray{}
	}
	if target.Pods {
		if p.Priority != "" && p.Queue == "" {
			d.Notice("%s: without a queue, it names a PriorityClass for the pods", d.spelling("tutti.priority"))
		}
		return
	}
	onRayToo := []string{"tutti.cpu", "tutti.memory", "tutti.packages", "tutti.package_index"}
	for _, k := range keys.Kubernetes {
		installed := target.Packages && k.Name() == "tutti.packages"
		if !installed && (!target.PreparedNodes || !slices.Contains(onRayToo, k.Name())) {
			d.Ignore("this run is not on Kubernetes", k.Name())
		}
	}
	if target.PreparedNodes {
		d.Ignore("this run is not on Kubernetes", "tutti.image")
		p.Volumes = nil
	}
	if p.Python != "" {
		d.Ignore("tutti.python is used as it is", "tutti.packages", "tutti.package_index")
	}
}

func settleWidth(d *Draft) {
	const processes, machines = "accelerate_launch_args.num_processes", "accelerate_launch_args.num_machines"
	p, gpus := &d.Placement, d.whole("tutti.gpus")
	ranks, nodes := d.whole(processes), d.whole(machines)
	if d.Has("tutti.gpus") {
		p.GPUs = &gpus
	}
	if d.Train.UseCPU {
		if gpus > 0 {
			d.contradict("tutti.gpus", "use_cpu", "choose one")
		}
		p.GPUs = new(0)
	}
	if ranks%nodes != 0 {
		d.Fail(processes, "%d processes do not divide among %d machines", ranks, nodes)
	} else if ranks/nodes > MaxProcs {
		d.Fail(processes, "more than the limit of %d for each machine; set %s", MaxProcs, machines)
	}
	p.Nodes = cmp.Or(p.Nodes, nodes)
	if gpus == 0 {
		p.Procs = cmp.Or(p.Procs, ranks/nodes)
	}
}
