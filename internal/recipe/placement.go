package recipe

import (
	"cmp"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"tutti.dev/tutti/internal/host/secret"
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
	return slices.ContainsFunc(r.Shared, func(at string) bool { return strings.HasPrefix(path.Clean(name)+"/", path.Clean(at)+"/") })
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

func (d *draft) placementKeys() []key {
	p := &d.Placement
	return append([]key{
		named("tutti.name", word(&p.Name)),
		named("tutti.nodes", whole(&p.Nodes, 1, MaxNodes)),
		named("tutti.procs", whole(&p.Procs, 1, MaxProcs)),
		named("tutti.gpus", whole(&d.gpus, 0, MaxProcs)),
		named("tutti.image", word(&p.Image)),
		named("tutti.env env", textMap(&p.Env)),
		named("tutti.max_restarts", present(&p.MaxRestarts, func(into *int) parser { return whole(into, 0, 10000) })),
		named("tutti.grace_period", duration(&p.Grace)),
		named("tutti.hang_timeout", present(&p.Hang, duration)),
		named("tutti.silence_timeout", duration(&p.Silence)),
		named("tutti.python", word(&p.Python)),
		named("tutti.shared", words(&p.Shared)),
		named("tutti.start_timeout", duration(&p.StartTimeout)),
		named("tutti.s3_secret", word(&p.S3Secret)),
	}, d.clusterKeys()...)
}

func (d *draft) clusterKeys() []key {
	c := &d.Placement.Cluster
	isName, isLabel := validation.IsDNS1123Subdomain, validation.IsValidLabelValue
	return []key{
		named("tutti.workload", word(&c.Workload)),
		named("tutti.runtime", checked(&c.Runtime, isName)),
		named("tutti.cpu", quantity(&c.CPU, "4 or 500m", 0)),
		named("tutti.memory", quantity(&c.Memory, "64Gi", 1<<20)),
		named("tutti.gpu_resource", gpuResource(&c.GPUResource)),
		named("tutti.queue", checked(&c.Queue, isLabel)),
		named("tutti.priority", checked(&c.Priority, isLabel)),
		named("tutti.network network", words(&c.Networks)),
		named("tutti.network_policy", present(&c.NetworkPolicy, flag)),
		named("tutti.labels", labels(&c.Labels, isLabel)),
		named("tutti.annotations", labels(&c.Annotations, func(string) []string { return nil })),
		named("tutti.node_selector", labels(&c.NodeSelector, isLabel)),
		named("tutti.tolerations", tolerations(&c.Tolerations)),
		named("tutti.pod_template", podTemplate(&c.PodTemplate)),
		named("tutti.volumes", textMap(&c.Volumes)),
		named("tutti.storage_claim", checked(&c.StorageClaim, isName)),
		named("tutti.storage_class", checked(&c.StorageClass, isName)),
		named("tutti.storage_size", quantity(&c.StorageSize, "200Gi", 1<<20)),
		named("tutti.secrets", words(&c.Secrets)),
		named("tutti.pull_secrets", words(&c.PullSecrets)),
		named("tutti.service_account", checked(&c.ServiceAccount, isName)),
		named("tutti.ca_config_map", checked(&c.CAConfigMap, isName)),
		named("tutti.packages", requirements(&c.Packages)),
		named("tutti.package_index", word(&c.PackageIndex)),
		named("tutti.run_as_user", present(&c.RunAsUser, func(into *int) parser { return whole(into, 0, math.MaxInt32) })),
	}
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (d *draft) settlePlacement() {
	d.settleWidth()
	p := &d.Placement
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		if secret.Named(name) {
			d.fail("tutti.env", "%s looks like a secret, and would be written to the job; export it in your shell, or name its Secret in tutti.secrets", name)
		} else if !variableName.MatchString(name) {
			d.fail("tutti.env", "%q is not a variable's name", name)
		}
	}
	taken := map[string]bool{}
	for _, claim := range slices.Sorted(maps.Keys(p.Volumes)) {
		switch at := path.Clean(p.Volumes[claim]); {
		case len(validation.IsDNS1123Subdomain(claim)) > 0:
			d.fail("tutti.volumes", "%q is not a claim's name; write `CLAIM: /mount/path`", claim)
		case !path.IsAbs(at) || at == "/" || taken[at]:
			d.fail("tutti.volumes", "%s needs an absolute mount path of its own, such as /mnt/%[1]s", claim)
		default:
			taken[at], p.Volumes[claim] = true, at
		}
	}
	if slices.ContainsFunc(p.Shared, func(at string) bool { return !path.IsAbs(at) || path.Clean(at) == "/" }) {
		d.fail("tutti.shared", "expected absolute paths of folders, such as /mnt/shared")
	}
	d.ignoreOtherTargets()
}

func (d *draft) ignoreOtherTargets() {
	p, o := &d.Placement, d.options
	if !o.OnRay {
		d.ignore("this run is not on a running Ray cluster", "tutti.python", "tutti.shared", "tutti.start_timeout")
		p.Ray = Ray{}
	}
	if o.OnCluster && !o.OnRay {
		if p.Priority != "" && p.Queue == "" {
			d.notice("%s: without a queue, it names a PriorityClass for the pods", d.spelling("tutti.priority"))
		}
		return
	}
	onRayToo := []string{"tutti.cpu", "tutti.memory", "tutti.packages", "tutti.package_index"}
	for _, k := range d.clusterKeys() {
		if !o.OnRay || !slices.Contains(onRayToo, k.names[0]) {
			d.ignore("this run is not on Kubernetes", k.names[0])
		}
	}
	if o.OnRay {
		d.ignore("this run is not on Kubernetes", "tutti.image")
		p.Volumes = nil
	}
	if p.Python != "" {
		d.ignore("tutti.python is used as it is", "tutti.packages", "tutti.package_index")
	}
}

func (d *draft) settleWidth() {
	const processes, machines = "accelerate_launch_args.num_processes", "accelerate_launch_args.num_machines"
	p := &d.Placement
	if d.has("tutti.gpus") {
		p.GPUs = &d.gpus
	}
	if d.Train.UseCPU {
		if d.gpus > 0 {
			d.contradict("tutti.gpus", "use_cpu", "choose one")
		}
		p.GPUs = new(0)
	}
	d.machines = max(d.machines, 1)
	if d.processes%d.machines != 0 {
		d.fail(processes, "%d processes do not divide among %d machines", d.processes, d.machines)
	} else if d.processes/d.machines > MaxProcs {
		d.fail(processes, "more than the limit of %d for each machine; set %s", MaxProcs, machines)
	}
	p.Nodes = cmp.Or(p.Nodes, d.machines)
	if d.gpus == 0 {
		p.Procs = cmp.Or(p.Procs, d.processes/d.machines)
	}
}
