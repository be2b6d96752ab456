package lint

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// podSpecs finds pod specs wherever a kind keeps them.
func podSpecs(object node) (specs []node) {
	object.walk(func(n node) {
		if len(n.own("containers").items()) > 0 {
			specs = append(specs, n)
		}
	})
	return specs
}

func containersOf(object node) (containers []node) {
	for _, spec := range podSpecs(object) {
		containers = slices.Concat(containers, spec.get("initContainers").items(), spec.get("containers").items())
	}
	return containers
}

func (s *subject) containers() (containers []node) {
	for _, object := range s.objects {
		containers = append(containers, containersOf(object)...)
	}
	return containers
}

func eachContainer(look func(c node, hit hit)) func(*subject, hit) {
	return func(s *subject, hit hit) {
		for _, c := range s.containers() {
			look(c, hit)
		}
	}
}

func eachPod(look func(spec node, hit hit)) func(*subject, hit) {
	return func(s *subject, hit hit) {
		for _, object := range s.objects {
			for _, spec := range podSpecs(object) {
				look(spec, hit)
			}
		}
	}
}

// variable finds the containers that set a variable to a wrong value.
func variable(name string, wrong func(value string) bool) func(*subject, hit) {
	return eachContainer(func(c node, hit hit) {
		if entry := named(c.get("env"), name); entry.present() && wrong(entry.get("value").text()) {
			hit(entry)
		}
	})
}

func named(list node, name string) node {
	for _, item := range list.items() {
		if item.get("name").text() == name {
			return item
		}
	}
	return node{nil, list.file, list.line}
}

// resources maps the names of what a container asks for to where it does.
func resources(c node) map[string]node {
	asked := map[string]node{}
	for _, list := range []string{"resources.requests", "resources.limits"} {
		for name, amount := range c.get(list).entries() {
			if amount.text() != "0" {
				asked[name] = amount
			}
		}
	}
	return asked
}

// replica is a role of a PyTorchJob.
type replica struct {
	job, role, pod, container node
}

func (s *subject) replicas() (all []replica) {
	for _, job := range s.kind("PyTorchJob") {
		for _, role := range job.get("spec.pytorchReplicaSpecs").entries() {
			pod := role.get("template.spec")
			if c := named(pod.get("containers"), "pytorch"); c.present() {
				all = append(all, replica{job, role, pod, c})
			}
		}
	}
	return all
}

func eachReplica(look func(s *subject, r replica, hit hit)) func(*subject, hit) {
	return func(s *subject, hit hit) {
		for _, r := range s.replicas() {
			look(s, r, hit)
		}
	}
}

func (r replica) gpus() (count int) {
	for name, amount := range resources(r.container) {
		if n, _ := strconv.Atoi(amount.text()); strings.HasSuffix(name, "/gpu") {
			count += n
		}
	}
	return count
}

func (r replica) procs() int {
	n, _ := strconv.Atoi(r.job.get("spec.nprocPerNode").text())
	return cmp.Or(n, r.gpus(), 1)
}

func (r replica) command() []string {
	return strings.Fields(strings.Join(slices.Concat(r.container.get("command").texts(), r.container.get("args").texts()), " "))
}

func (r replica) networks() node {
	return r.role.get("template.metadata.annotations").key("k8s.v1.cni.cncf.io/networks")
}

func nodesOf(job node) (count int) {
	for _, role := range job.get("spec.pytorchReplicaSpecs").entries() {
		n, _ := strconv.Atoi(cmp.Or(role.get("replicas").text(), "1"))
		count += n
	}
	return count
}
