package recipe

import (
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
)

// leastGPUMemory leaves some room beside what the driver itself takes.
const leastGPUMemory = 2 << 30

func (d *draft) kernelKeys() []key {
	k := &d.kernels
	return []key{
		named("tutti.fused_kernels", flag(&k.Fused)),
		named("tutti.shared_prefixes", flag(&k.SharedPrefixes)),
		named("tutti.cuda_graphs", flag(&k.CUDAGraphs)),
		named("tutti.micro_batch_tokens", limit(&k.MicroBatchTokens, 1)),
		named("tutti.max_gpu_memory", func(node *yaml.Node) error {
			var size string
			if err := quantity(&size, "20Gi", leastGPUMemory)(node); err != nil {
				return err
			}
			amount := resource.MustParse(size)
			k.MaxGPUMemory = amount.Value()
			return nil
		}),
	}
}

func (d *draft) settleKernels() {
	const adapted = "%s: attention runs without padding through PyTorch's own kernels, which are flash attention on a GPU"
	if d.flash {
		d.notice(adapted, "use_flash_attn")
	}
	if a := d.Model.Attention; a != "eager" {
		if a != "" && a != "sdpa" {
			d.notice(adapted, d.spelling("attn_implementation")+" "+a)
		}
		d.Model.Attention = "sdpa"
	}
	if d.liger {
		d.ignore("tutti chooses its kernels, Liger's among them; see tutti.fused_kernels", "use_liger_kernel")
	}
	d.Kernels = &d.kernels
	if d.Kernels.CUDAGraphs && !d.Kernels.Fused && d.has("tutti.cuda_graphs") {
		d.contradict("tutti.cuda_graphs", "tutti.fused_kernels", "graphs need the fused kernels")
	}
	if d.optim == "sgd" {
		d.Optimizer.Name = "sgd"
	} else if strings.HasSuffix(d.optim, "bit") {
		d.notice("optim %s: PyTorch's fused AdamW is used, whose state takes more memory", d.optim)
	}
}
