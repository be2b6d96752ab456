package recipe

import (
	"cmp"
	"slices"

	"tutti.dev/tutti/internal/recipe/keys"
)

// settleMethods fills in defaults only for a method that is on, since stored runs have zeros in their place.
func settleMethods(d *Draft) {
	settleQAT(d)
	settleEAFT(d)
	settleLISA(d)
	checkLoftQ(d)
}

func checkLoftQ(d *Draft) {
	switch l := d.Lora; {
	case l == nil || l.Init != keys.LoftQ || d.Model.Adapter != "":
	case d.Model.Bits != 4:
		d.Fail("init_lora_weights", "LoftQ corrects a 4-bit base; set load_in_4bit: true")
	case l.Dora:
		d.contradict("init_lora_weights", "use_dora", "choose LoftQ or DoRA")
	}
}

func settleQAT(d *Draft) {
	const weights, inputs, group = "qat.weight_dtype", "qat.activation_dtype", "qat.group_size"
	t := &d.Train
	if t.QatWeights == "" {
		if !d.Reported(weights) && slices.ContainsFunc([]string{inputs, group, "qat.fake_quant_after_n_steps"}, d.Has) {
			d.Fail(weights, "is required in qat: int4, mxfp4 or nvfp4")
		}
		return
	}
	size, suited := 32, t.QatWeights
	switch t.QatWeights {
	case keys.NVFP4:
		size = 16
	case keys.MXFP4:
		// torchao has no MXFP4 for weights alone, so Axolotl rounds inputs unasked.
		t.QatActivations = cmp.Or(t.QatActivations, suited)
	default:
		size, suited = cmp.Or(t.QatGroupSize, size), "int8"
	}
	if t.QatGroupSize = cmp.Or(t.QatGroupSize, size); t.QatGroupSize != size {
		d.Fail(group, "must be %d for %s", size, t.QatWeights)
	}
	if cmp.Or(t.QatActivations, suited) != suited {
		d.Fail(inputs, "must be %s for weights in %s", suited, t.QatWeights)
	}
	if d.Flag("qat.quantize_embedding") {
		d.Fail("qat.quantize_embedding", "not supported; tutti rounds only linear layers")
	}
	if d.Lora != nil {
		d.Fail(weights, "not supported with an adapter; train all weights, or use load_in_4bit in place of qat")
	}
	if t.Fp8 {
		d.contradict(weights, "fp8", "choose one")
	}
}

func settleEAFT(d *Draft) {
	t := &d.Train
	if !t.Eaft {
		d.Ignore("use_eaft is off", "eaft_alpha", "eaft_k")
		t.EaftAlpha, t.EaftK = 0, 0
		return
	}
	if t.EaftK = cmp.Or(t.EaftK, 20); !d.Has("eaft_alpha") {
		t.EaftAlpha = 1
	}
	if d.Has("tutti.loss") {
		d.contradict("use_eaft", "tutti.loss", "choose one")
	}
}

func settleLISA(d *Draft) {
	switch t := &d.Train; {
	case t.LisaLayers == 0:
		d.Ignore("lisa_n_layers is not set", "lisa_step_interval")
		t.LisaInterval = 0
	case d.Lora != nil:
		d.Fail("lisa_n_layers", "not supported with an adapter; LISA trains the layers' own weights")
	case t.LisaInterval == 0 && !d.Reported("lisa_step_interval"):
		d.Fail("lisa_step_interval", "is required with lisa_n_layers, such as 20")
	}
}
