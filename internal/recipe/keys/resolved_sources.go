package keys

// These say which of a source's rows are read, and how.
var (
	sliceSection = Section{Type: "Slice", Doc: "is a run of rows, as in train[:20%]. Its bounds count as in Python.",
		Stored:  "start? end? percent?",
		Derived: []Derived{{"start", "*int", "", ""}, {"end", "*int", "", ""}, {"percent", "bool", "", ""}}}
	sampleSection = Section{Type: "Sample",
		Doc:    "is a share of the rows, chosen as the datasets library would from the same seed.",
		Stored: "seed? in_order? set_aside? share?",
		Derived: []Derived{
			{"seed", "int", "", ""},
			{"in_order", "bool", "The rows are not shuffled first.", ""},
			{"set_aside", "float64", "The share that is kept for evaluation.", ""},
			{"share", "float64", "Of all rows, taken from the others. With 0, the sample is those set aside.", ""},
		}}
	conversionSection = Section{Type: "Conversion",
		Doc: "brings rows into one of tutti's shapes, as another tool's config describes them.",
		Stored: "kind? columns? prompt? prompt_without_input? system_format? system? message_keys? roles? " +
			"drop_system? split_thinking? own_marks? trained_roles? trained_stops? formats?",
		Derived: []Derived{
			{"kind", "string", "A function of data/conversion.py. Without one, columns are only renamed.", ""},
			{"columns", "map[string]string", "The row's own name for each column that the kind reads.", ""},
			{"prompt", "string", "These four make an instruction's prompt. They have {instruction} and the like.", ""},
			{"prompt_without_input", "string", "", ""},
			{"system_format", "string", "", ""},
			{"system", "string", "", ""},
			{"message_keys", "map[string]string", "A message's own name for each of its keys.", ""},
			{"roles", "map[string]string", "The role that each of the data's names stands for.", ""},
			{"drop_system", "bool", "", ""},
			{"split_thinking", "bool", "An answer's opening thought becomes its reasoning.", ""},
			{"own_marks", "bool", "Only the key that message_keys has for `train` marks turns.", ""},
			{"trained_roles", "[]string", "Without any, the assistant's. * is every role.", ""},
			{"trained_stops", "string", "Set if stop tokens train otherwise than their turns: all, last or none.", ""},
			{"formats", "map[string]string", "The text around the prompt, chosen and rejected of a pair.", ""},
		}}
)
