// Package defaultimage has the images of the pods for which the user names none. Every name is full, since CRI-O
// refuses short ones.
package defaultimage

import (
	"cmp"
	"slices"
	"strings"
)

// VLLMVersion is the release whose parser the arguments are tested against.
const VLLMVersion = "0.35.0"

// ConfigMap, in a namespace, replaces images by their purpose, and registries by keys that start with mirrorPrefix.
const (
	ConfigMap    = "tutti-images"
	mirrorPrefix = "mirror."
)

const (
	// Triton needs gcc and Python's headers, which PyTorch's older runtime images lack.
	pytorch = "docker.io/pytorch/pytorch:2.11.0-cuda12.8-cudnn9-runtime"
	// LLaMA-Factory needs a PyTorch before 2.11.
	olderPyTorch = "docker.io/pytorch/pytorch:2.10.0-cuda12.8-cudnn9"
	// Red Hat's universal training images have PyTorch 2.11 for CUDA 13, nvcc and libibverbs, and run under any user.
	// Open Data Hub's are the public builds. The digest is that of OpenShift AI 3.5.
	openDataHub     = "quay.io/opendatahub/odh-th-torch-cuda-py312:odh-3.5"
	openDataHubROCm = "quay.io/opendatahub/odh-th-torch-rocm-py312:odh-3.5"
	redHat          = "registry.redhat.io/rhoai/odh-th-torch-cuda-py312-rhel9" +
		"@sha256:884aeeb039f9592252fe0c518acf31803a208757d4fa6500fe79884a022ea52d"
	// Their forerunners have PyTorch 2.8. They are no longer built, and remain only for LLaMA-Factory.
	olderOpenDataHub     = "quay.io/modh/training:py312-cuda128-torch280"
	olderOpenDataHubROCm = "quay.io/modh/training:py312-rocm64-torch280"
	olderRedHat          = "registry.redhat.io/rhoai/odh-training-cuda128-torch28-py312-rhel9:v3.0"
	rocm                 = "docker.io/rocm/pytorch:rocm7.0_ubuntu24.04_py3.12_pytorch_release_2.8.0"
	// Ray's own images keep Python in a home that an arbitrary user cannot enter.
	rayForAnyUser = "quay.io/modh/ray:2.55.1-py312"
)

// Row is one purpose's image. Its JSON is that of `tutti cluster images`.
type Row struct {
	Purpose string `json:"purpose"`
	Image   string `json:"image"`
	For     string `json:"for"`

	onOpenShift string
}

var builtIn = []Row{
	{"nvidia", pytorch, "NVIDIA GPUs, CPUs, and the pods that reach a claim", redHat},
	{"amd", rocm, "AMD GPUs", openDataHubROCm},
	{"rdma", openDataHub, "NVIDIA GPUs with tutti.network", redHat},
	{"llamafactory", olderPyTorch + "-runtime", "LLaMA-Factory", olderRedHat},
	{"llamafactory-amd", rocm, "LLaMA-Factory on AMD GPUs", olderOpenDataHubROCm},
	{"llamafactory-rdma", olderOpenDataHub, "LLaMA-Factory with tutti.network", olderRedHat},
	{"deepspeed", olderPyTorch + "-devel", "LLaMA-Factory with DeepSpeed", olderRedHat},
	{"ray", "docker.io/rayproject/ray:2.61.0-py312", "RayJobs on CPUs", rayForAnyUser + "-cu128"},
	{"ray-nvidia", "docker.io/rayproject/ray:2.61.0-py312-gpu", "RayJobs on NVIDIA GPUs", rayForAnyUser + "-cu128"},
	{"ray-amd", rayForAnyUser + "-rocm64", "RayJobs on AMD GPUs; it lacks PyTorch", ""},
	{"vllm", "docker.io/vllm/vllm-openai:v" + VLLMVersion, "Serving on NVIDIA GPUs", ""},
	{"vllm-amd", "docker.io/vllm/vllm-openai-rocm:v" + VLLMVersion, "Serving on AMD GPUs", ""},
}

// Needs says what a pod's image must have.
type Needs struct {
	// GPUResource may be empty.
	GPUResource                      string
	GPUs, RDMA, Ray, DeepSpeed, VLLM bool
	// Backend starts the purposes of a backend that has images of its own.
	Backend string
	// OwnTorch says that the user's packages name a PyTorch.
	OwnTorch bool
}

func (n Needs) purpose() string {
	amd := n.GPUResource == "amd.com/gpu"
	switch {
	case n.VLLM && amd:
		return "vllm-amd"
	case n.VLLM:
		return "vllm"
	case n.Ray && n.GPUs && amd:
		return "ray-amd"
	case n.Ray && n.GPUs:
		return "ray-nvidia"
	case n.Ray:
		return "ray"
	case amd:
		return strings.TrimPrefix(n.Backend+"-amd", "-")
	case n.RDMA && n.GPUs:
		return strings.TrimPrefix(n.Backend+"-rdma", "-")
	case n.DeepSpeed:
		return "deepspeed"
	}
	return cmp.Or(n.Backend, "nvidia")
}

// Table has a row for each purpose.
type Table []Row

// BuiltIn returns the table that no administrator has changed.
func BuiltIn(openShift bool) Table {
	table := Table(slices.Clone(builtIn))
	for i := range table {
		if row := &table[i]; openShift && row.onOpenShift != "" {
			row.Image = row.onOpenShift
		}
	}
	return table
}

// For returns the image that meets the needs.
func (t Table) For(needs Needs) string { return t[t.find(needs.purpose())].Image }

// Has reports whether an image is one of the table's.
func (t Table) Has(image string) bool {
	return slices.ContainsFunc(t, func(row Row) bool { return row.Image == image })
}

func (t Table) find(purpose string) int {
	return slices.IndexFunc(t, func(row Row) bool { return row.Purpose == purpose })
}
