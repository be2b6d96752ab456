package check

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/cpu"
	"k8s.io/apimachinery/pkg/api/resource"

	"tutti.dev/tutti/internal/host/machine"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
)

// ThisMachine, as a device's memory, means that the run trains here, on whatever this machine has.
const ThisMachine = -1

// productLabel is the label in which NVIDIA's GPU Operator names a node's cards.
const productLabel = "nvidia.com/gpu.product"

// Target says where a recipe would train.
type Target struct {
	// Memory is a device's bytes, ThisMachine, or 0 if it is not known. HostMemory is a node's, or 0.
	Memory, HostMemory int64
	// Card names the GPUs, if they are known.
	Card string
	// GPU takes the devices for GPUs even if the job asks for none.
	GPU bool
}

// OnCluster is what a placement says of the nodes.
func OnCluster(p recipe.Placement) Target {
	host, _ := resource.ParseQuantity(p.Memory)
	return Target{HostMemory: host.Value(), Card: p.NodeSelector[productLabel]}
}

// TargetFor picks the device for `tutti check`. A given deviceMemory is a GPU's, unless the run asks for no GPUs.
// A run that names a card, or asks for more GPUs than this machine has, is meant for a cluster.
func TargetFor(p recipe.Placement, deviceMemory int64, card string) Target {
	t := OnCluster(p)
	t.Memory, t.Card, t.GPU = deviceMemory, cmp.Or(card, t.Card), p.GPUs == nil
	if deviceMemory == 0 && t.Card == "" && (t.GPU || *p.GPUs*max(1, p.Nodes) <= len(machine.Detect().GPUs)) {
		return Target{Memory: ThisMachine}
	}
	return t
}

// hardware is as in tutti_trainer/planning/setting.py.
type hardware struct {
	Nodes      int    `json:"nodes"`
	Procs      int    `json:"procs"`
	GPU        bool   `json:"gpu"`
	Memory     int64  `json:"memory"`
	HostMemory int64  `json:"host_memory"`
	Card       string `json:"card"`
	BF16       bool   `json:"bf16"`
	NCCL       bool   `json:"nccl"`
}

func (t Target) hardware(ctx context.Context, j *job.Job, r *recipe.Recipe) hardware {
	h := hardware{Nodes: max(1, j.Nodes), Procs: max(1, j.Procs), Memory: t.Memory, HostMemory: t.HostMemory}
	h.GPU, h.Card, h.NCCL = (j.Resources.GPUs > 0 || t.GPU) && !r.Train.UseCPU, t.Card, r.Train.Backend != "gloo"
	if t.Memory == ThisMachine {
		// Here all the nodes share one machine.
		ids := machine.Detect().GPUs
		h.GPU, h.HostMemory, h.Memory = h.GPU && len(ids) > 0, hostMemory()/int64(h.Nodes), 0
		if h.GPU {
			sharing := (h.Nodes*h.Procs + len(ids) - 1) / len(ids)
			h.Card, h.Memory = firstGPU(ctx, ids)
			h.Memory, h.NCCL = h.Memory/int64(sharing), h.NCCL && (sharing == 1 || r.FSDP != nil)
		}
	}
	if !h.GPU {
		h.Memory, h.NCCL = cmp.Or(h.Memory, h.HostMemory/int64(h.Procs)), true
	}
	// Any GPU is taken to have bf16, as those since 2020 do.
	h.BF16 = h.GPU || cpu.X86.HasAVX512BF16
	return h
}

// hostMemory is the RAM, or a container's limit.
func hostMemory() int64 {
	memory := physicalMemory()
	for _, file := range []string{"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"} {
		if limit := numberIn(file); limit > 0 {
			memory = min(memory, limit)
		}
	}
	return memory
}

func numberIn(file string) int64 {
	text, _ := os.ReadFile(file)
	number, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return number
}

// firstGPU gives the name and the memory of the first of the GPUs in use, as far as they are known.
func firstGPU(ctx context.Context, ids []string) (name string, most int64) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	listing, _ := exec.CommandContext(ctx, "nvidia-smi", "--id="+ids[0], "--query-gpu=memory.total,name",
		"--format=csv,noheader,nounits").Output()
	size, name, _ := strings.Cut(strings.TrimSpace(string(listing)), ", ")
	if mebibytes, err := strconv.ParseInt(size, 10, 64); err == nil {
		return name, mebibytes << 20
	}
	// AMD: take the largest card, since the others may be integrated graphics.
	files, _ := filepath.Glob("/sys/class/drm/card*/device/mem_info_vram_total")
	for _, file := range files {
		most = max(most, numberIn(file))
	}
	return "", most
}

var memorySize = regexp.MustCompile(`(?i)^(\d{1,6}(?:\.\d+)?) ?([MGT])i?B?$`)

// ParseMemory reads 80Gi, 24GB or 512M. All units are binary: a "24 GB" card has 24 GiB.
func ParseMemory(text string) (int64, error) {
	if match := memorySize.FindStringSubmatch(text); match != nil {
		if number, _ := strconv.ParseFloat(match[1], 64); number > 0 {
			return int64(number * float64(int64(1)<<(20+10*strings.Index("MGT", strings.ToUpper(match[2]))))), nil
		}
	}
	return 0, fmt.Errorf("%q is not a size such as 80Gi or 24GB", text)
}
