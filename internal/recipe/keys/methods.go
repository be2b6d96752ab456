package keys

// The formats in which `qat` has a fixed size of group.
const (
	MXFP4 = "mxfp4"
	NVFP4 = "nvfp4"
)

// LoftQ is a value of init_lora_weights.
const LoftQ = "loftq"

// methods change how SFT learns. Their names are Axolotl's.
var methods = []Key{
	{Names: "qat.weight_dtype", Type: OneOf("int4", MXFP4, NVFP4), Field: "train.qat_weights", Objectives: SFT,
		Meaning: "Trains all weights [aware of their quantisation](methods.md#quantisation-aware-training) to " +
			"`int4`, `mxfp4` or `nvfp4`."},
	{Names: "qat.activation_dtype", Type: OneOf("int8", MXFP4, NVFP4), Field: "train.qat_activations",
		Objectives: SFT, Meaning: "Rounds the layers' inputs too: to `int8` for `int4`, or else as the weights."},
	{Names: "qat.group_size", Type: atLeast(1), Field: "train.qat_group_size", Unset: "32; 16 for `nvfp4`",
		Objectives: SFT, Meaning: "So many weights share a scale. Only `int4` takes another number."},
	{Names: "qat.fake_quant_after_n_steps", Type: atLeast(0), Field: "train.qat_after_steps", Objectives: SFT,
		Meaning: "So many steps come before the rounding begins."},
	{Names: "qat.quantize_embedding", Type: Flag, Meaning: "Must be off."},
	{Names: "use_eaft", Type: Flag, Field: "train.eaft", Objectives: SFT,
		Meaning: "Weighs each token's loss by [the model's entropy](methods.md#eaft)."},
	{Names: "eaft_alpha", Type: notNegative, Field: "train.eaft_alpha", Unset: "1", Objectives: SFT,
		Meaning: "The power of that entropy."},
	{Names: "eaft_k", Type: atLeast(2), Field: "train.eaft_k", Unset: "20", Objectives: SFT,
		Meaning: "It is taken among so many of the likeliest tokens."},
	{Names: "lisa_n_layers", Type: atLeast(1), Field: "train.lisa_layers", Objectives: SFT,
		Meaning: "Trains only so many layers at a time, [drawn by chance](methods.md#lisa)."},
	{Names: "lisa_step_interval", Type: atLeast(1), Field: "train.lisa_interval", Objectives: SFT,
		Meaning: "The steps between two draws."},
}
