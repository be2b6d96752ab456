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
	// Tensors is empty when the file cannot be seen from here.
	Tensors []string `json:"-"`
}

// vllmRanks are the values that --max-lora-rank takes.
var vllmRanks = []int{8, 16, 32, 64, 128, 256, 320, 512}

var (
	// Under another prefix vLLM matches no module, and answers as the base model.
	loraTensor = regexp.MustCompile(
		`^base_model\.model\..+\.(lora_[AB]\.weight|lora_embedding_[AB]|(embed_tokens|lm_head)\.base_layer\.weight)$`,
	)
	wrapped = regexp.MustCompile(
		`(^|\.)(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|module)\.|\.base_model\.model\.`,
	)
	plainInit = []string{"gaussian", "eva", "orthogonal", "mica", "lora_ga"}
)

// rankLimit is the smallest limit that holds the adapter, or 0.
func (a *Adapter) rankLimit() int {
	rank := slices.Max(append(slices.Collect(maps.Values(a.RankPattern)), a.Rank))
	if at, _ := slices.BinarySearch(vllmRanks, rank); at < len(vllmRanks) {
		return vllmRanks[at]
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
	case a.Dora:
		return "it uses DoRA"
	case a.QALoRA || a.BlockDiagonal != nil && a.BlockDiagonal != false:
		return "it uses QA-LoRA or block-diagonal LoRA"
	case len(a.ModulesToSave) > 0:
		return "it trains all of " + strings.Join(a.ModulesToSave, ", ")
	case a.LoraBias || a.Bias != "" && a.Bias != "none":
		return "it trains biases"
	case a.rankLimit() == 0:
		return fmt.Sprintf("its rank is above %d", slices.Max(vllmRanks))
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
