package check

// Parts are the bytes on one device at the peak.
type Parts struct {
	Weights     int64 `json:"weights"`
	Gradients   int64 `json:"gradients"`
	Optimizer   int64 `json:"optimizer"`
	Activations int64 `json:"activations"`
	// Buffers are temporary copies: gathered shards, cast or unpacked weights, the file being loaded.
	Buffers int64 `json:"buffers"`
	Runtime int64 `json:"runtime"`
}

// Memory is the estimate for one rank, but for Host, which is a node's, and for Disk and Checkpoint.
type Memory struct {
	Device     string `json:"device"`
	Ranks      int    `json:"ranks"`
	Parameters int64  `json:"parameters"`
	Trained    int64  `json:"trained_parameters"`
	Tokens     int    `json:"micro_batch_tokens"`
	Parts      Parts  `json:"parts_bytes"`
	Peak       int64  `json:"peak_bytes"`
	Host       int64  `json:"host_bytes"`
	Disk       int64  `json:"disk_bytes"`
	Checkpoint int64  `json:"checkpoint_bytes"`
	// Available and Fits are absent where the device's memory is not known.
	Available   int64        `json:"available_bytes,omitempty"`
	Fits        *bool        `json:"fits,omitempty"`
	Suggestions []Suggestion `json:"suggestions"`
}

// Suggestion is a change of settings under which a run would fit.
type Suggestion struct {
	Flags string `json:"flags"`
	// Cost says what is given up.
	Cost string `json:"cost"`
	Peak int64  `json:"peak_bytes"`
}

// Layout is what the trainer would choose, with all that the recipe sets by hand.
type Layout struct {
	Strategy           string `json:"strategy"`
	Shards             int    `json:"shards"`
	OffloadShards      bool   `json:"fsdp_offload"`
	Context            int    `json:"context_parallel_size"`
	Experts            int    `json:"expert_parallel_size"`
	Recompute          bool   `json:"gradient_checkpointing"`
	Tiled              bool   `json:"tiled_mlp"`
	OffloadActivations bool   `json:"activation_offloading"`
	Summary            string `json:"summary"`
	Reason             string `json:"reason"`
}

// Hours is how long training would take, by the clock and summed over the GPUs.
type Hours struct {
	Low     float64 `json:"low"`
	High    float64 `json:"high"`
	GPULow  float64 `json:"gpu_low"`
	GPUHigh float64 `json:"gpu_high"`
	Basis   string  `json:"basis"`
}
