package plan

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"tutti.dev/tutti/internal/k8s/fabric"
	"tutti.dev/tutti/internal/platform/fabric/clusterfile"
)

func component(image, version string) fields {
	return fields{"repository": "nvcr.io/nvidia/mellanox", "image": image, "version": version}
}

func (p *planner) needsNicPolicy() bool {
	return p.NICDriver != clusterfile.HostDriver || len(p.rails(clusterfile.Shared)) > 0
}

func (p *planner) nicPolicy() {
	if !p.needsNicPolicy() {
		return
	}
	step := Step{Name: "nics", Title: "the NVIDIA Network Operator's policy", Requires: p.unlessOpenShift(needNetwork)}
	spec := fields{}
	if p.NICDriver != clusterfile.HostDriver {
		step.Disruption = "reloads the NIC driver, which cuts every NVIDIA port of a node for a moment"
		spec["ofedDriver"] = p.nicDriver()
	}
	var pools []fabric.SharedPool
	for _, rail := range p.rails(clusterfile.Shared) {
		// Selecting by vendor would also take the ports of SR-IOV rails.
		pool := fabric.SharedPool{Name: rail.Resource, Pods: rail.Shares}
		pool.Selectors.Ports = []string{rail.Device()}
		pools = append(pools, pool)
		if rail.Fabric == clusterfile.InfiniBand {
			spec["secondaryNetwork"] = fields{"ipoib": component("ipoib-cni", p.NICPlugins)}
		}
	}
	if len(pools) > 0 {
		plugin := component("k8s-rdma-shared-dev-plugin", p.NICPlugins)
		plugin["config"] = jsonText(fields{"configList": pools})
		spec["rdmaSharedDevicePlugin"] = plugin
	}
	var terms []fields
	for _, key := range slices.Sorted(maps.Keys(p.NodeSelector)) {
		terms = append(terms, fields{"key": key, "operator": "In", "values": []string{p.NodeSelector[key]}})
	}
	if len(terms) > 0 {
		spec["nodeAffinity"] = fields{"requiredDuringSchedulingIgnoredDuringExecution": fields{
			"nodeSelectorTerms": []fields{{"matchExpressions": terms}},
		}}
	}
	step.Objects = []*unstructured.Unstructured{object(fabric.NicClusterPolicy, "", fabric.NicPolicyName, spec)}
	p.add(step)
}

func (p *planner) nicDriver() fields {
	driver := component("doca-driver", p.NICDriver)
	driver["upgradePolicy"] = fields{
		"autoUpgrade": true, "maxParallelUpgrades": 1,
		"drain": fields{"enable": true, "force": true, "deleteEmptyDir": true, "timeoutSeconds": 300},
	}
	var env []fields
	for _, name := range slices.Sorted(maps.Keys(p.NICDriverEnv)) {
		env = append(env, fields{"name": name, "value": p.NICDriverEnv[name]})
	}
	if len(env) > 0 {
		driver["env"] = env
	}
	return driver
}

// gpuPolicy names no images, so that the operator takes those of its own release.
func (p *planner) gpuPolicy() {
	rdma := fields{"enabled": true}
	if p.NICDriver == clusterfile.HostDriver {
		rdma["useHostMofed"] = true
	}
	driver := fields{"rdma": rdma}
	if p.GPUDriver != "" {
		driver["repository"], driver["image"], driver["version"] = "nvcr.io/nvidia", "driver", p.GPUDriver
	}
	// Helm's chart makes a policy of this name, in which only RDMA is ours to set. The schema requires every section.
	name, part, spec := "cluster-policy", fields{}, fields{
		"driver":     driver,
		"daemonsets": fields{},
		"operator":   fields{},
	}
	if p.openShift {
		name, part, spec["operator"], driver["enabled"] = "gpu-cluster-policy", fields{
			"enabled": true,
		}, fields{
			"use_ocp_driver_toolkit": true,
		}, true
	}
	for _, section := range []string{"dcgm", "dcgmExporter", "devicePlugin", "gfd", "nodeStatusExporter", "toolkit"} {
		spec[section] = part
	}
	p.add(Step{
		Name:       "gpus",
		Title:      "the NVIDIA GPU Operator's policy, with GPUDirect RDMA",
		Requires:   p.unlessOpenShift(needGPU),
		Disruption: "loads the GPU driver anew, which stops pods that use GPUs",
		Objects:    []*unstructured.Unstructured{object(fabric.ClusterPolicy, "", name, spec)},
	})
}
