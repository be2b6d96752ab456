package serve

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/recipe"
)

// Adapter holds the keys of adapter_config.json that decide whether vLLM can load it.
type Adapter struct {
	Kind          string         `json:"peft_type"`
	Rank          int            `json:"r"`
	RankPattern   map[string]int `json:"rank_pattern"`
	Dora          bool           `json:"use_dora"`
	QALoRA        bool           `json:"use_qalora"`
	BlockDiagonal any            `json:"use_bdlora"`
	Bias          string         `json:"bias"`
	LoraBias      bool           `json:"lora_bias"`
	ModulesToSave []string       `json:"modules_to_save"`
	Init          any            `json:"init_lora_weights"`
	Invocation    []int          `json:"alora_invocation_tokens"`
	Replication   []any          `json:"layer_replication"`
	// Targets is a list of names, or one regular expression.
	Targets    any      `json:"target_modules"`
	Parameters []string `json:"target_parameters"`
	NewTokens  any      `json:"trainable_token_indices"`
	// Transposed marks GPT-2's layers.
	Transposed bool `json:"fan_in_fan_out"`
	// Bits is 4 or 8 if the base model was quantised in training.
	Bits int `json:"-"`
	// LimitsImages says that it trained with image_max_pixels, and Tower that a part that reads images trained too.
	LimitsImages, Tower bool `json:"-"`
	// Tensors is empty when the file cannot be seen from here.
	Tensors []string `json:"-"`
}

// adapterOf is what a recipe tells of its adapter. Only the result tells whether tokens' embeddings have trained too.
func adapterOf(l *recipe.Lora, bits int) *Adapter {
	a := &Adapter{Rank: l.R, Dora: l.Dora, Bias: l.Bias, ModulesToSave: l.ModulesToSave, Parameters: l.Parameters}
	a.Bits, a.Targets = bits, l.Targets
	if len(l.Targets) == 1 && !moduleName.MatchString(l.Targets[0]) {
		a.Targets = l.Targets[0]
	}
	return a
}

func (a *Adapter) noteImages(trained recipe.Model) {
	trains := func(frozen *bool) bool { return frozen != nil && !*frozen }
	a.LimitsImages, a.Tower = trained.ImageMaxPixels > 0, trains(trained.FreezeTower) || trains(trained.FreezeProjector)
}

var (
	// Under another prefix vLLM matches no module, and answers as the base model.
	// It also skips the embeddings that PEFT saves beside their LoRA, which may have been resized or changed.
	loraTensor = regexp.MustCompile(`^base_model\.model\..+\.(lora_[AB]\.weight|lora_embedding_[AB])$`)
	wrapped    = regexp.MustCompile(
		`(^|\.)(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|module)\.|\.base_model\.model\.`)
	embeddings = regexp.MustCompile(`\b(embed_tokens|lm_head)\b`)
	moduleName = regexp.MustCompile(`^[\w.]+$`)
	plainInit  = []string{"gaussian", "eva", "orthogonal", "mica", "lora_ga"}
)

// rankLimit is the smallest limit that holds the adapter, or 0.
func (a *Adapter) rankLimit() int {
	rank := slices.Max(append(slices.Collect(maps.Values(a.RankPattern)), a.Rank))
	if at, _ := slices.BinarySearch(job.LoraRanks, rank); at < len(job.LoraRanks) {
		return job.LoraRanks[at]
	}
	return 0
}

// Obstacle says why vLLM cannot load the adapter, or is empty.
func (a *Adapter) Obstacle() string {
	if a == nil {
		return ""
	}
	method, named := a.Init.(string)
	switch {
	case a.Bits > 0:
		return fmt.Sprintf("it trained on a %d-bit base, and vLLM would put it on the unquantised one", a.Bits)
	case a.LimitsImages:
		return "it trained with image_max_pixels, and vLLM would size images as its base model does"
	case a.Tower:
		return "it adapts the vision tower or its projector"
	case a.NewTokens != nil:
		return "it trains the embeddings of some tokens"
	case a.Transposed:
		return "vLLM has no LoRA for GPT-2"
	case a.Dora:
		return "it uses DoRA"
	case a.QALoRA || a.BlockDiagonal != nil && a.BlockDiagonal != false:
		return "it uses QA-LoRA or block-diagonal LoRA"
	case len(a.ModulesToSave) > 0:
		return "it trains all of " + strings.Join(a.ModulesToSave, ", ")
	case a.LoraBias || a.Bias != "" && a.Bias != "none":
		return "it trains biases"
	case a.rankLimit() == 0:
		return fmt.Sprintf("its rank is above %d", slices.Max(job.LoraRanks))
	case named && !slices.Contains(plainInit, strings.ToLower(method)):
		return "its " + method + " initialisation changed the base model's weights"
	case len(a.Invocation) > 0 || len(a.Replication) > 0:
		return "it is an activated LoRA, or repeats layers"
	}
	for _, name := range a.Tensors {
		if !loraTensor.MatchString(name) || wrapped.MatchString(name) {
			return fmt.Sprintf("it holds %.120s, which is not a LoRA matrix under PEFT's name", name)
		}
	}
	return ""
}

// adaptsEmbeddings reports whether the input embeddings or the output head have LoRA matrices.
func (a *Adapter) adaptsEmbeddings() bool {
	if len(a.Tensors) > 0 {
		return slices.ContainsFunc(a.Tensors, embeddings.MatchString)
	}
	if pattern, isOne := a.Targets.(string); isOne {
		// What Go cannot compile may match anything.
		matcher, err := regexp.Compile("^(?:" + pattern + ")$")
		return err != nil || slices.ContainsFunc([]string{"lm_head", "model.embed_tokens"}, matcher.MatchString)
	}
	return embeddings.MatchString(fmt.Sprint(a.Targets))
}

// largestHeader is the format's own limit.
const largestHeader = 100_000_000

func tensorNames(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var size uint64
	var header map[string]json.RawMessage
	if binary.Read(file, binary.LittleEndian, &size) != nil || size > largestHeader ||
		json.NewDecoder(io.LimitReader(file, int64(size))).Decode(&header) != nil {
		return nil, fmt.Errorf("%s is not a whole safetensors file; copy it again", path)
	}
	if delete(header, "__metadata__"); len(header) == 0 {
		return nil, fmt.Errorf("%s holds no tensor, so the base model would answer; save the adapter again", path)
	}
	return slices.Sorted(maps.Keys(header)), nil
}
