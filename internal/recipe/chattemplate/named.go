// Package chattemplate gives the Jinja of a chat template that a recipe names, or that a model's folder holds.
package chattemplate

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

// A turn's texts may hold these, which stand for the tokenizer's own tokens.
const bos, eos = "\x00bos_token\x00", "\x00eos_token\x00"

// A turn is what stands around a message's words.
type turn struct{ Open, Close string }

// A layout is how a family of models writes a chat. All of them write tools, calls and reasoning as Qwen does,
// because every server can parse that form.
type layout struct {
	// Names are those that Axolotl and LLaMA-Factory give it.
	Names                   string
	BOS, Trim, TrimSystem   bool
	System, User, Assistant turn
	// Lead comes before an answer's words, and is the model's to write. Between separates turns.
	Lead, Between, DefaultSystem string
	// SystemInQuestion is for families without a system turn, which put that message into the first question.
	SystemInQuestion bool
	// EmptySystem writes a system turn even for a chat that has none.
	EmptySystem bool
	// ThinksLast keeps only the thoughts after the last question, and gives the last answer one even if it is empty.
	ThinksLast bool
}

// headed fills in the turns of a layout whose headers differ only in the role's name.
func (l layout) headed(before, after, end string) layout {
	l.System, l.User = turn{before + "system" + after, end}, turn{before + "user" + after, end}
	l.Assistant = turn{before + "assistant" + after, end}
	return l
}

func (l layout) chatML() layout { return l.headed("<|im_start|>", "\n", "<|im_end|>\n") }

func (l layout) instructed(open, closing, lead string) layout {
	l.BOS, l.SystemInQuestion, l.Lead = true, true, lead
	l.System, l.User, l.Assistant = turn{"", "\n\n"}, turn{open, closing}, turn{"", eos}
	return l
}

var layouts = []layout{
	layout{Names: "chatml qwen3_nothink"}.chatML(),
	layout{
		Names:         "qwen qwen_25",
		DefaultSystem: "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
	}.chatML(),
	layout{Names: "qwen3 qwen3_5", ThinksLast: true}.chatML(),
	layout{Names: "falcon_h1", BOS: true}.chatML(),
	layout{Names: "llama3", BOS: true, Trim: true, TrimSystem: true}.headed("<|start_header_id|>",
		"<|end_header_id|>\n\n", "<|eot_id|>"),
	layout{Names: "llama4", BOS: true}.headed("<|header_start|>", "<|header_end|>\n\n", "<|eot|>"),
	layout{Names: "phi phi_35"}.headed("<|", "|>\n", "<|end|>\n"),
	layout{Names: "phi_3", BOS: true}.headed("<|", "|>\n", "<|end|>\n"),
	layout{Names: "phi4"}.headed("<|im_start|>", "<|im_sep|>", "<|im_end|>"),
	layout{Names: "zephyr"}.headed("<|", "|>\n", eos+"\n"),
	layout{Names: "mistral mistral_v2v3"}.instructed("[INST] ", "[/INST]", " "),
	layout{Names: "mistral_v1"}.instructed(" [INST] ", " [/INST]", " "),
	layout{Names: "mistral_v3_tekken"}.instructed("[INST]", "[/INST]", ""),
	{
		Names: "llama2", SystemInQuestion: true, Lead: " ",
		System:    turn{"<<SYS>>\n", "\n<</SYS>>\n\n"},
		User:      turn{bos + "[INST] ", " [/INST]"},
		Assistant: turn{"", eos},
	},
	{
		Names: "gemma gemma2 gemma3 gemma3n", BOS: true, Trim: true, SystemInQuestion: true,
		System:    turn{"", "\n\n"},
		User:      turn{"<start_of_turn>user\n", "<end_of_turn>\n"},
		Assistant: turn{"<start_of_turn>model\n", "<end_of_turn>\n"},
	},
	{
		Names: "gemma4 gemma4_unified", BOS: true, Trim: true, TrimSystem: true,
		System:    turn{"<|turn>system\n", "<turn|>\n"},
		User:      turn{"<|turn>user\n", "<turn|>\n"},
		Assistant: turn{"<|turn>model\n", "<turn|>\n"},
	},
	{
		Names: "deepseek_v2", BOS: true,
		System:    turn{"", "\n\n"},
		User:      turn{"<\uff5cUser\uff5c>", ""},
		Assistant: turn{"<\uff5cAssistant\uff5c>", eos},
	},
	{
		Names: "jamba", BOS: true, EmptySystem: true, Lead: " ",
		System:    turn{"<|bom|><|system|> ", "<|eom|>"},
		User:      turn{"<|bom|><|user|> ", "<|eom|>"},
		Assistant: turn{"<|bom|><|assistant|>", "<|eom|>"},
	},
	{
		Names: "cohere", BOS: true, Trim: true,
		System:    turn{"<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>", "<|END_OF_TURN_TOKEN|>"},
		User:      turn{"<|START_OF_TURN_TOKEN|><|USER_TOKEN|>", "<|END_OF_TURN_TOKEN|>"},
		Assistant: turn{"<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>", "<|END_OF_TURN_TOKEN|>"},
	},
	{
		Names: "alpaca", BOS: true, Between: "\n\n",
		User:      turn{"### Instruction:\n", ""},
		Assistant: turn{"### Response:\n", eos},
	},
}

//go:embed layout.jinja.tmpl
var skeleton string

// Jinja has the usual delimiters.
var generator = template.Must(
	template.New("layout").Delims("«", "»").Funcs(template.FuncMap{"text": expression}).Parse(skeleton))

// expression is Jinja for a layout's text.
func expression(text string) string {
	var parts []string
	for i, part := range strings.Split(text, "\x00") {
		if i%2 == 1 {
			// A tokenizer may have no BOS token.
			parts = append(parts, "("+part+` or "")`)
		} else if part != "" || text == "" {
			parts = append(parts, strconv.Quote(part))
		}
	}
	return strings.Join(parts, " + ")
}

// Names lists the templates that Named knows.
func Names() []string {
	var names []string
	for _, l := range layouts {
		names = append(names, strings.Fields(l.Names)...)
	}
	slices.Sort(names)
	return names
}

// Named returns the Jinja of a template, or nothing for an unknown name.
func Named(name string) string {
	var jinja strings.Builder
	for _, l := range layouts {
		if slices.Contains(strings.Fields(l.Names), name) {
			if err := generator.Execute(&jinja, l); err != nil {
				panic(err)
			}
		}
	}
	return strings.TrimSpace(jinja.String())
}
