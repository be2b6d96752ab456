package axolotl

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/recipe/keys"
)

// everyRole and noRole stand among a conversion's trained roles.
const everyRole, noRole = "*", "-"

// Stanford Alpaca's two preambles.
const (
	preamble = "Below is an instruction that describes a task, paired with an input that provides further context. " +
		"Write a response that appropriately completes the request."
	shortPreamble = "Below is an instruction that describes a task. " +
		"Write a response that appropriately completes the request."
)

// promptStyles are what may follow the colon in alpaca:phi: the forms of the preamble, and of a turn with and without
// an input.
var promptStyles = map[string][3]string{
	"instruct": {
		"{system}\n\n",
		"### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n",
		"### Instruction:\n{instruction}\n\n### Response:\n",
	},
	"chat": {"SYSTEM: {system}\n", "USER: {instruction}\n{input}\nASSISTANT:", "USER: {instruction}\nASSISTANT:"},
	"chatml": {
		"<|im_start|>system\n{system}<|im_end|>\n",
		"<|im_start|>user\n{instruction}\n{input}<|im_end|>\n<|im_start|>assistant\n",
		"<|im_start|>user\n{instruction}<|im_end|>\n<|im_start|>assistant\n",
	},
	"phi": {
		"<|system|>\n{system}<|end|>\n",
		"<|user|>\n{instruction}<|end|>{input}<|assistant|>",
		"<|user|>\n{instruction}<|end|>\n<|assistant|>\n",
	},
}

// instructionTypes have Alpaca's prompt, and these columns.
var instructionTypes = map[string]map[string]string{
	"alpaca":    {"instruction": "instruction", "input": "input", "output": "output"},
	"gpteacher": {"instruction": "instruction", "input": "input", "output": "response"},
	"oasst":     {"instruction": "INSTRUCTION", "output": "RESPONSE"},
}

// questionColumns has the column of the question for types such as chatml.intel, whose first part is a chat template.
var questionColumns = map[string]string{
	"argilla": "instruction", "icr": "input", "intel": "question", "prompt_pairs": "prompt", "ultra": "prompt",
}

// convert settles how the rows are read. It returns the chat template that they need, if they are chats.
func (s *dataset) convert(d *recipe.Draft) (template string) {
	name := ""
	if s.hasType {
		name = s.kind.Node().Value
	}
	template = cmp.Or(chosenTemplate(s.template, s.jinja),
		chosenTemplate(d.Model.ChatTemplate, text(d, "chat_template_jinja")), "tokenizer_default")
	base, style, _ := strings.Cut(name, ":")
	switch {
	case !s.hasType:
	case s.kind.IsMapping() && text(d, "tutti.objective") == keys.DPO:
		s.ownPair()
	case !d.Part("rl").IsOff() || !isSFT(d):
		return cmp.Or(s.preferences(name, text(d, "tutti.objective")), template)
	case s.kind.IsMapping():
		s.ownPrompt()
	case name == "chat_template":
		s.chat(d.Flag("train_on_inputs"))
		return template
	case name == "completion":
		s.Conversion = &recipe.Conversion{
			Kind: recipe.DocumentRows, Columns: map[string]string{"text": s.column("field", "text")},
		}
	case instructionTypes[base] != nil && promptStyles[cmp.Or(style, "instruct")][0] != "":
		forms := promptStyles[cmp.Or(style, "instruct")]
		s.Conversion = &recipe.Conversion{
			Kind: recipe.InstructionRows, Columns: instructionTypes[base],
			Prompt:             strings.Replace(forms[0], "{system}", preamble, 1) + forms[1],
			PromptWithoutInput: strings.Replace(forms[0], "{system}", shortPreamble, 1) + forms[2],
		}
	default:
		s.refuseType(name, "chat_template, alpaca, gpteacher, oasst, completion, and a mapping of fields and formats")
	}
	return ""
}

func (s *dataset) refuseType(name, known string) {
	s.kind.Fail("not supported; tutti lacks the type %.60q. It reads %s. Without a type, it goes by the rows' "+
		"columns, and tutti.preprocess runs a function of your own", name, known)
}

// messages is what chats and preferences have in common.
func (s *dataset) messages(kind string, columns map[string]string) {
	names := map[string]string{}
	maps.Copy(names, s.messageKeys)
	for key, name := range map[string]string{
		"role": s.role, "content": s.content, "reasoning_content": s.thinking, "train": s.mark,
	} {
		if name != "" {
			names[key] = name
		}
	}
	s.Conversion = &recipe.Conversion{Kind: kind, Columns: columns, MessageKeys: names, Roles: s.roles, OwnMarks: true}
}

func (s *dataset) chat(trainOnInputs bool) {
	s.messages(recipe.ChatRows, map[string]string{
		"messages": s.column("field_messages", "messages"), "tools": s.column("field_tools", "tools"),
		"system": s.column("field_system", "system"),
	})
	c := s.Conversion
	c.DropSystem, c.SplitThinking = s.dropSystem, s.splitThinking
	if s.trainOnEOT != "" && s.trainOnEOT != cmp.Or(s.trainOnEOS, s.trainOnEOT) {
		s.At.Fail("not supported; train_on_eos and train_on_eot must agree, since tutti has one end for each turn")
	}
	if stops := cmp.Or(s.trainOnEOT, s.trainOnEOS); stops != "turn" {
		c.TrainedStops = stops
	}
	for _, role := range s.trainedRoles {
		c.TrainedRoles = append(c.TrainedRoles, cmp.Or(s.roles[role], role))
	}
	if trainOnInputs {
		c.TrainedRoles = []string{everyRole}
	}
}

// preferences returns the chat template that the type names, if it does.
func (s *dataset) preferences(name, objective string) string {
	columns := map[string]string{
		"chosen": s.column("field_chosen", "chosen"), "rejected": s.column("field_rejected", "rejected"),
	}
	family, variant, _ := strings.Cut(name, ".")
	switch isNamed := family == "chatml" || family == "llama3"; {
	case objective == "":
		// rl is refused.
	case s.kind.IsMapping():
		s.kind.Fail("not supported; tutti reads a mapping of fields and formats only for SFT and DPO. " +
			"tutti.preprocess runs a function of your own")
	case name == "chat_template.default" && objective == keys.DPO:
		columns["prompt"] = s.column("field_messages", "messages")
	case name == "chat_template.argilla_chat" && objective == keys.DPO,
		name == "chat_template.argilla" && objective == keys.ORPO:
	case name == "bradley_terry.chat_template" && objective == keys.Reward:
		columns["prompt"], columns["system"] = "input", "system"
	case isNamed && questionColumns[variant] != "" && (objective == keys.DPO || objective == keys.KTO):
		if objective == keys.KTO {
			columns = map[string]string{"completion": "completion", "label": "label"}
		} else if variant == "argilla" {
			columns = map[string]string{"chosen": "chosen_response", "rejected": "rejected_response"}
		}
		columns["prompt"], columns["system"] = questionColumns[variant], "system"
		s.messages(recipe.PreferenceRows, columns)
		return family
	default:
		s.refuseType(name, "chat_template.default and .argilla_chat for DPO, chat_template.argilla for ORPO, "+
			"bradley_terry.chat_template for reward models, and "+
			"chatml or llama3 with .argilla, .icr, .intel, .prompt_pairs or .ultra for DPO and KTO")
	}
	s.messages(recipe.PreferenceRows, columns)
	return ""
}

// slot is what Python's format would replace.
var slot = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}|[{}]`)

// ownPrompt reads a type that is a mapping.
func (s *dataset) ownPrompt() {
	c := &recipe.Conversion{
		Kind: recipe.InstructionRows, Columns: map[string]string{},
		Prompt: "{instruction} {input} ", PromptWithoutInput: "{instruction} ", SystemFormat: "{system}",
	}
	fields := recipe.Fields{
		"system_prompt":   func(p recipe.Part) { p.Read(keys.Text, &c.System) },
		"system_format":   format(&c.SystemFormat, "{system}"),
		"format":          format(&c.Prompt, "{instruction}", "{input}"),
		"no_input_format": format(&c.PromptWithoutInput, "{instruction}"),
	}
	s.decodeType(c, fields, "system instruction input output")
}

// ownPair reads a type that is a mapping, for DPO. Its rows are plain text, in no chat template.
func (s *dataset) ownPair() {
	c := &recipe.Conversion{Kind: recipe.FormattedPairs, Columns: map[string]string{}}
	prompt, chosen, rejected := "{prompt}", "{chosen}", "{rejected}"
	fields := recipe.Fields{
		"prompt_format":   format(&prompt, "{system}", "{prompt}"),
		"chosen_format":   format(&chosen, "{chosen}"),
		"rejected_format": format(&rejected, "{rejected}"),
	}
	s.decodeType(c, fields, "system prompt chosen rejected")
	c.Formats = map[string]string{"prompt": prompt, "chosen": chosen, "rejected": rejected}
}

// decodeType also takes a key such as field_input for each of the columns.
func (s *dataset) decodeType(c *recipe.Conversion, fields recipe.Fields, columns string) {
	for column := range strings.FieldsSeq(columns) {
		c.Columns[column] = column
		fields["field_"+column] = func(p recipe.Part) { c.Columns[column] = strings.TrimSpace(p.Node().Value) }
	}
	s.kind.Decode(fields)
	s.Conversion = c
}

// format reads a text in which Python's format would fill those slots.
func format(into *string, slots ...string) func(recipe.Part) {
	return func(p recipe.Part) {
		p.Read(keys.Text, into)
		for _, found := range slot.FindAllString(*into, -1) {
			if found != "{{" && found != "}}" && !slices.Contains(slots, found) {
				p.Fail("%.40s is not one of %s; double a brace that is text", found, strings.Join(slots, ", "))
			}
		}
	}
}
