package recipe

import (
	"cmp"
	"encoding/json"
	"path/filepath"

	"tutti.dev/tutti/internal/recipe/document"
)

const adapterConfig = "adapter_config.json"

// loraSettings shape a new adapter. One that exists has its own.
var loraSettings = []string{
	"lora_r", "lora_alpha", "lora_target_modules", "lora_target_parameters", "lora_modules_to_save", "bias",
	"init_lora_weights", "use_rslora", "use_dora", "lora_target_linear",
}

// savedAdapter is what the launcher needs of peft's adapter_config.json. Targets is a list or one expression.
type savedAdapter struct {
	Type          string   `json:"peft_type"`
	Base          string   `json:"base_model_name_or_path"`
	Revision      string   `json:"revision"`
	R             int      `json:"r"`
	Alpha         float64  `json:"lora_alpha"`
	Dropout       float64  `json:"lora_dropout"`
	Targets       any      `json:"target_modules"`
	ModulesToSave []string `json:"modules_to_save"`
	Dora          bool     `json:"use_dora"`
}

// settleEarlierAdapter lets a run go on training an adapter. If that is named as the model, its base takes its place.
func settleEarlierAdapter(d *Draft) {
	key, m := "tutti.adapter", &d.Model
	folder := d.Find(cmp.Or(m.Adapter, m.Name))
	asModel := m.Adapter == "" && m.Name != "" && folder != "" && exists(filepath.Join(folder, adapterConfig))
	if asModel {
		key, m.Adapter = "model_name_or_path", m.Name
	}
	if m.Adapter == "" {
		return
	}
	if d.Has("use_peft") && !d.Flag("use_peft") || d.Has("peft_method") && d.text("peft_method") != "lora" {
		d.Fail(key, "%s is an adapter; to train all weights, make a model of it with `tutti export --merge`", m.Adapter)
	}
	d.Ignore("the adapter that goes on training has its own settings", loraSettings...)
	m.BitsAsAdapter = !d.Has("load_in_4bit") && !d.Has("load_in_8bit")
	if folder == "" || !exists(filepath.Join(folder, adapterConfig)) {
		// It is elsewhere, or missing, which is reported with the other paths.
		return
	}
	var saved savedAdapter
	text, err := document.ReadText(filepath.Join(folder, adapterConfig))
	if err = cmp.Or(err, json.Unmarshal([]byte(text), &saved)); err != nil || saved.Type != "LORA" {
		d.Fail(key, "%s does not describe a LoRA adapter", filepath.Join(m.Adapter, adapterConfig))
		m.Name = ""
		return
	}
	takeSettings(d, saved)
	takeQuantisation(d, folder)
	if m.Tokenizer == "" && exists(filepath.Join(folder, "tokenizer_config.json")) {
		m.Tokenizer = folder
	}
	if asModel {
		takeBase(d, saved)
	}
}

func takeSettings(d *Draft, saved savedAdapter) {
	l := &d.lora
	l.R, l.Alpha, l.ModulesToSave, l.Dora = saved.R, saved.Alpha, saved.ModulesToSave, saved.Dora
	l.Targets, l.Parameters, l.Linear = nil, nil, false
	targets, isList := saved.Targets.([]any)
	if !isList {
		targets = []any{saved.Targets}
	}
	for _, target := range targets {
		if name, isText := target.(string); isText {
			l.Targets = append(l.Targets, name)
		}
	}
	if !d.Has("lora_dropout") {
		l.Dropout = saved.Dropout
	}
}

// takeQuantisation gives the adapter the weights that it trained on, where the recipe does not say otherwise. What
// cannot be read here is left to the trainer, which refuses a difference (model/quantised.py).
func takeQuantisation(d *Draft, folder string) {
	var recorded struct {
		Recipe  Recipe
		Experts bool `json:"quantized_experts"`
	}
	text, _ := document.ReadText(filepath.Join(folder, recordFile))
	if json.Unmarshal([]byte(text), &recorded) != nil || recorded.Recipe.LlamaFactory != nil {
		return
	}
	m, then := &d.Model, recorded.Recipe.Model
	if m.BitsAsAdapter && (then.Bits == 4 || then.Bits == 8) {
		m.Bits = then.Bits
		d.Notice("the base model is loaded in %d bits, as it was when %s trained", m.Bits, m.Adapter)
	}
	if then.Bits != 4 {
		return
	}
	if !d.Has("bnb_4bit_quant_type") && then.QuantType == "fp4" {
		m.QuantType = then.QuantType
	}
	if !d.Has("use_bnb_nested_quant") {
		m.DoubleQuant = then.DoubleQuant
	}
	if !d.Has("quantize_moe_experts") {
		m.QuantizeExperts = recorded.Experts
	}
}

func takeBase(d *Draft, saved savedAdapter) {
	m := &d.Model
	_, isID := d.onHub(saved.Base)
	if saved.Base == "" || !isID && !IsURI(saved.Base) && d.Find(saved.Base) == "" {
		d.Fail("model_name_or_path", "the base of the adapter %s, %q, is not here; "+
			"name the base with this key, and the adapter with tutti.adapter", m.Adapter, saved.Base)
		m.Name = ""
		return
	}
	m.Name = saved.Base
	if !d.Has("model_revision") {
		m.Revision = cmp.Or(saved.Revision, m.Revision)
	}
	d.Notice("%s is an adapter, which goes on training on its base, %s", m.Adapter, m.Name)
}
