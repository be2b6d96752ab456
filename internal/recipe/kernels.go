package recipe

import "strings"

func settleKernels(d *Draft) {
	const adapted = "%s: attention runs without padding through PyTorch's own kernels, " +
		"which are flash attention on a GPU"
	if d.Flag("use_flash_attn") {
		d.Notice(adapted, "use_flash_attn")
	}
	if a := d.Model.Attention; a != "eager" {
		if a != "" && a != "sdpa" {
			d.Notice(adapted, d.spelling("attn_implementation")+" "+a)
		}
		d.Model.Attention = "sdpa"
	}
	if d.Flag("use_liger_kernel") {
		d.Ignore("tutti chooses its kernels, Liger's among them; see tutti.fused_kernels", "use_liger_kernel")
	}
	d.Kernels = &d.kernels
	if d.Kernels.CUDAGraphs && !d.Kernels.Fused && d.Has("tutti.cuda_graphs") {
		d.contradict("tutti.cuda_graphs", "tutti.fused_kernels", "graphs need the fused kernels")
	}
	settleOptimizer(d)
}

func settleOptimizer(d *Draft) {
	optim := d.text("optim")
	switch {
	case strings.HasSuffix(optim, "_8bit") || strings.HasSuffix(optim, "_4bit"):
		d.Optimizer.Name = "adamw_8bit"
	case strings.Contains(optim, "adamw"):
		d.Optimizer.Name = "adamw"
	default:
		d.Optimizer.Name = optim
	}
	if strings.HasSuffix(optim, "_4bit") {
		d.Notice("%s %s: the moments are kept in 8 bits, which takes more memory", d.spelling("optim"), optim)
	} else if strings.HasPrefix(optim, "paged_") {
		d.Notice("%s %s: nothing is paged, because paged memory can hang a card", d.spelling("optim"), optim)
	}
}
