package serve

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/recipe"
)

func baseFolder(t *testing.T, keys string) recipe.Model {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte("{"+keys+"}"), 0o600))
	return recipe.Model{Name: dir}
}

func TestWhatVLLMCannotHoldFollowsFromTheAdapterAndItsBase(t *testing.T) {
	const (
		llama = `"model_type": "llama"`
		head  = "base_model.model.lm_head.lora_A.weight"
		both  = `, "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]`
	)
	for _, c := range []struct{ base, keys, tensor, want string }{
		{llama, `, "trainable_token_indices": null, "target_parameters": []`, plainTensor, ""},
		{llama, "", head, ""},
		{llama, `, "trainable_token_indices": {"embed_tokens": [7]}`, plainTensor, "some tokens"},
		{llama, "", "base_model.model.lm_head.base_layer.weight", "base_layer"},
		{llama + `, "quantization_config": {"quant_method": "bitsandbytes"}`, "", plainTensor, "bitsandbytes"},
		{"", `, "fan_in_fan_out": true`, plainTensor, "GPT-2"},
		{`"model_type": "gpt2"`, "", plainTensor, "architecture gpt2"},
		{`"model_type": "gemma3_text"`, "", head, "head of gemma3_text"},
		{`"model_type": "qwen3_moe"`, both, plainTensor, "experts"},
		{`"model_type": "gpt_oss"`, both, plainTensor, ""},
		{`"model_type": "gpt_oss"`, `, "target_parameters": ["experts.down_proj"]`, plainTensor, "experts"},
	} {
		m, err := OfFolder("m", adapterFolder(t, c.keys, c.tensor), baseFolder(t, c.base))
		must(t, err)
		if got := m.obstacle(t.Context()); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%v: got %q", c, got)
		}
	}
}

func TestARecipeTellsOfItsQuantisedBaseAndItsExperts(t *testing.T) {
	trained := &recipe.Recipe{
		Model: baseFolder(t, `"model_type": "qwen3_moe", "num_experts": 8`),
		Lora:  &recipe.Lora{R: 8, Targets: []string{"q_proj"}},
	}
	plain := OfRecipe("plain", trained)
	trained.Lora.Targets = []string{"all-linear"}
	experts := OfRecipe("experts", trained)
	trained.Model.Bits = 4
	quantised := OfRecipe("quantised", trained)
	trained.Model.Bits, trained.Model.FreezeTower = 0, new(false)
	tower := OfRecipe("tower", trained)
	trained.Model.ImageMaxPixels = 4096
	for want, m := range map[string]Model{
		"": plain, "experts": experts, "4-bit": quantised, "vision tower": tower,
		"image_max_pixels": OfRecipe("limited", trained),
	} {
		if got := m.obstacle(t.Context()); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q", m.Name, got)
		}
	}
	if plain.add(quantised) == nil {
		t.Error("adapters of a quantised and a whole base share a server")
	}
}

func TestLoRAOnTheEmbeddingsIsSwitchedOn(t *testing.T) {
	for _, c := range []struct {
		adapter *Adapter
		want    bool
	}{
		{&Adapter{Tensors: []string{plainTensor}}, false},
		{&Adapter{Tensors: []string{"base_model.model.model.embed_tokens.lora_embedding_A"}}, true},
		{&Adapter{Targets: []any{"q_proj", "lm_head"}}, true},
		{adapterOf(&recipe.Lora{Targets: []string{"all-linear"}}, 0), false},
		{adapterOf(&recipe.Lora{Targets: []string{"embed_tokens"}}, 0), true},
		{adapterOf(&recipe.Lora{Targets: []string{".*(proj|head)"}}, 0), true},
	} {
		args := loraArguments([]Other{{"m", "/m", c.adapter}})
		if slices.Contains(args, "--enable-lora-embedding-modules") != c.want {
			t.Errorf("%+v: got %v", c.adapter, args)
		}
	}
}

func TestOnlyAModelThatSeesInstallsPillow(t *testing.T) {
	for want, files := range map[bool][]string{false: {"config.json"}, true: {"config.json", "processor_config.json"}} {
		m, err := OfListing("m", "s3://models/m", t.TempDir(), files, recipe.Model{})
		must(t, err)
		trained := OfRecipe("m", &recipe.Recipe{Data: recipe.Data{Images: want}})
		for _, m := range []Model{m, trained} {
			if got := Environment(Transformers, "cpu", m).Requirements; strings.Contains(got, "pillow") != want {
				t.Errorf("%+v installs %s", m, got)
			}
		}
	}
}
