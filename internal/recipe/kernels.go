package recipe

import "strings"

func (d *draft) kernelKeys() []key {
	k := &d.kernels
	return []key{
		named("tutti.fused_kernels", flag(&k.Fused)),
		named("tutti.shared_prefixes", flag(&k.SharedPrefixes)),
		named("tutti.cuda_graphs", flag(&k.CUDAGraphs)),
		named("tutti.micro_batch_tokens", limit(&k.MicroBatchTokens, 1)),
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
