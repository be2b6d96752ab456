package check

import (
	"cmp"
	"math"
	"slices"

	"tutti.dev/tutti/internal/recipe"
)

// These mirror trainer/tutti_trainer: training/engine.py and model/head.py.
const (
	cpuMicroBatchTokens = 1280
	cpuChunkLogits      = 1 << 23
	gpuChunkLogits      = 1 << 27
)

// fusedMLP mirrors model/fused_lora.py.
var fusedMLP = []string{"granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3"}

const (
	// cpuRuntime is Python with PyTorch and transformers loaded, as measured.
	cpuRuntime = 430 << 20
	// gpuRuntime allows for the driver's context and the libraries' workspaces.
	gpuRuntime = 1 << 30
	// unlimitedRow stands in where neither the recipe, the data nor the model limits a row.
	unlimitedRow = 4096
)

// Setting is all that decides how much memory a rank needs.
type Setting struct {
	Recipe       recipe.Recipe
	Shape        *Shape
	Nodes, Procs int
	Device       Device
	// Longest and Mean are the tokens of a row, or 0 where the data has not been read.
	Longest, Mean int
}

// Parts are the bytes on one device at the peak.
type Parts struct {
	Weights     int64 `json:"weights"`
	Gradients   int64 `json:"gradients"`
	Optimizer   int64 `json:"optimizer"`
	Activations int64 `json:"activations"`
	// Buffers are passing copies: gathered shards, cast or unpacked weights, the file being loaded.
	Buffers int64 `json:"buffers"`
	Runtime int64 `json:"runtime"`
}

// Total is the peak.
func (p Parts) Total() int64 { return p.fixed() + p.Activations + p.Buffers }

// fixed is what no batch size lowers.
func (p Parts) fixed() int64 { return p.Weights + p.Gradients + p.Optimizer + p.Runtime }

// sizing is a Setting with the trainer's own choices made.
type sizing struct {
	Setting
	lora *recipe.Lora
	fsdp *recipe.FSDP
	// Bytes of a number as it is held, as it passes from layer to layer, and in a product.
	held, passed, computed float64
	shards                 float64
	flat, recompute        bool
	// row is the longest; tokens are those of the largest micro-batch, and several says that a step has more than one.
	row, tokens float64
	several     bool
}

func (s Setting) ranks() int { return s.Nodes * s.Procs }

func (s Setting) size() sizing {
	r, gpu := s.Recipe, s.Device.GPU
	z := sizing{Setting: s, lora: r.Lora, fsdp: r.FSDP, shards: 1, flat: s.Shape.flat && r.Model.Attention != "eager"}
	z.recompute = *cmp.Or(r.Train.Recompute, &gpu)
	z.held = cmp.Or(map[string]float64{"float32": 4, "bfloat16": 2, "float16": 2}[r.Model.Dtype], s.Shape.storedBytes)
	if z.computed = z.held; *cmp.Or(r.Train.BF16, &gpu) {
		z.computed = 2
	}
	if !s.Device.BF16 {
		z.held, z.computed = 4, 4
	}
	if z.passed = z.held; z.fsdp != nil && s.ranks() == 1 && (!gpu || !z.fsdp.Offload) {
		z.fsdp = nil
	}
	if z.fsdp != nil {
		if z.passed, z.shards = z.computed, float64(s.ranks()); z.fsdp.Hybrid {
			z.shards = float64(s.Procs)
		}
		if z.lora == nil {
			z.held = 4
		}
	}

	limit := cmp.Or(r.Data.MaxLength, s.Longest, unlimitedRow)
	limit = min(limit, cmp.Or(s.Shape.positions, limit))
	row := min(limit, cmp.Or(s.Longest, limit))
	batch, mean := r.Train.BatchSize*row, min(row, cmp.Or(s.Mean, row))
	if r.Data.Packing {
		batch, mean = r.Train.BatchSize*limit, limit
	}
	if !gpu {
		batch = min(batch, max(row, cpuMicroBatchTokens))
	}
	z.row, z.tokens, z.several = float64(row), float64(batch), r.Train.Accumulation > 1 || r.Train.BatchSize*mean > batch
	return z
}

// trained counts the parameters that train, and their bytes. peft keeps adapters in float32.
func (z sizing) trained() (count, bytes float64) {
	if z.lora == nil {
		return z.Shape.parameters(), z.Shape.parameters() * z.held
	}
	lowRank, copies := z.Shape.adapter(z.lora)
	return lowRank + copies, 4*lowRank + z.held*copies
}

func (z sizing) weights() float64 {
	perParameter := z.held
	switch m := z.Recipe.Model; {
	case m.Bits == 8:
		perParameter = 1
	case m.Bits == 4 && m.DoubleQuant:
		perParameter = 0.5 + 1.0/64
	case m.Bits == 4:
		perParameter = 0.5 + 4.0/64
	}
	bytes := z.Shape.layers*z.Shape.block()*perParameter + z.Shape.ends()*z.held
	if _, adapter := z.trained(); z.lora != nil {
		bytes += adapter
	}
	return bytes
}

// layer is what one layer keeps for the backward pass, per token.
func (z sizing) layer() float64 {
	s, c := z.Shape, z.computed
	normed := 2 * s.hidden
	if s.kind == "qwen3" || s.kind == "olmo2" || s.kind == "gemma3_text" {
		normed += s.queries + s.keys
	}
	// Norms work in float32. Attention keeps its inputs and its output.
	bytes := 4*normed + c*2*(s.queries+s.keys)
	if bytes += c * s.activeExperts * s.inner * 3; s.kind == "gpt2" {
		bytes += c * s.inner
	}
	if z.Recipe.Model.Attention == "eager" || s.attentionDropout && !z.Device.GPU {
		bytes += s.heads * z.row * (4 + c)
	}

	trained := s.linears()
	if z.lora != nil {
		trained = s.adapted(z.lora)
	} else {
		bytes += z.passed * normed
	}
	// On a GPU, peft gives each adapter a copy of its input, and dropout a mask.
	ownCopies := z.lora != nil && (z.Device.GPU || z.Recipe.Model.Bits > 0 || z.lora.Dora)
	kept := map[string]bool{}
	for _, l := range trained {
		if l.input == "inner" && z.lora != nil && !ownCopies && slices.Contains(fusedMLP, s.kind) {
			// The activation and its product with the gate are computed again.
			bytes -= c * l.in
			continue
		}
		if ownCopies || !kept[l.input] || z.passed != c {
			kept[l.input], bytes = true, bytes+c*l.in
		}
		if ownCopies && z.lora.Dropout > 0 {
			bytes += l.in
		}
	}
	return bytes
}

func (z sizing) activations() float64 {
	s := z.Shape
	kept := s.layers * z.layer()
	if z.recompute {
		kept = s.layers*z.passed*s.hidden + z.layer()
	}
	// The backward pass works on a few of the widest tensors at once.
	working := z.tokens * 3 * z.computed * s.activeExperts * s.inner
	logits := z.tokens * s.vocabulary * 12
	if z.flat {
		chunk := float64(cpuChunkLogits)
		if z.Device.GPU {
			chunk = gpuChunkLogits
		}
		logits = min(z.tokens*s.vocabulary, chunk) * 8
	}
	return z.tokens*kept + max(working, logits)
}

func (z sizing) buffers() (bytes float64) {
	s := z.Shape
	if z.lora == nil {
		// The head's gradient is summed in float32, and each addition is a tensor of its own.
		bytes += 2 * 4 * s.table()
	}
	if z.Recipe.Model.Bits > 0 {
		bytes += 2 * z.computed * s.hidden * s.inner
	}
	if z.fsdp == nil {
		if z.held > z.computed && z.Recipe.Model.Bits == 0 && (z.lora == nil || !z.recompute) {
			bytes += z.computed * s.parameters()
		}
		return bytes
	}
	// A block is gathered while the one before it works, and each arrives in a buffer of its own size.
	gathered := 4.0
	if !z.fsdp.Reshard {
		gathered = s.layers + 2
	}
	bytes += z.computed * (s.ends() + gathered*s.block())
	if z.lora == nil {
		bytes += (z.computed + 4) * max(s.block(), s.ends())
	}
	return bytes
}

// Estimate returns the parts of the moment at which a rank holds the most.
func (s Setting) Estimate() Parts {
	z := s.size()
	_, trained := z.trained()
	weights, gradients, optimizer := z.weights()/z.shards, trained/z.shards, 2*trained/z.shards
	if s.Recipe.Optimizer.Name == "sgd" {
		optimizer = 0
	}
	activations, buffers := z.activations(), z.buffers()
	switch {
	case z.fsdp != nil && z.fsdp.Offload && s.Device.GPU:
		weights, gradients, optimizer = 0, 0, 0
	case z.fsdp == nil && s.ranks() > 1 && z.several:
		// DDP's buckets stay, beside the gradients that are still being summed.
		gradients *= 2
	case s.ranks() == 1 && !z.several && s.Device.GPU:
		// Gradients appear as activations go.
		activations = max(activations-gradients, z.tokens*z.layer())
	}
	if z.fsdp != nil && z.lora != nil {
		gradients = trained
	}
	runtime := float64(gpuRuntime)
	if !s.Device.GPU {
		runtime = cpuRuntime
		// A checkpoint is written from a copy: at the end of a step, or at any time beside the next ones.
		if copied := trained/z.shards + optimizer; s.Recipe.Output.SaveEvery != 0 || s.Recipe.Save.Strategy != "no" {
			buffers += copied
		}
		others := gradients + optimizer + activations
		if z.fsdp == nil && (z.held != s.Shape.storedBytes || s.Recipe.Model.Bits > 0) {
			// The file stays mapped until all of it has been converted.
			buffers = max(buffers, s.Shape.parameters()*s.Shape.storedBytes-others)
		} else if z.fsdp != nil && z.lora == nil {
			// Rank 0 gathers the finished model.
			buffers = max(buffers, trained-others)
		}
	}
	whole := func(bytes float64) int64 { return int64(min(bytes, math.MaxInt64/8)) }
	return Parts{whole(weights), whole(gradients), whole(optimizer), whole(activations), whole(buffers), whole(runtime)}
}
