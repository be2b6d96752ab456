package recipe

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/recipe/chattemplate"
)

func TestAChatTemplateIsTextANameAFolderOrAHubID(t *testing.T) {
	inFolder(t)
	for path, text := range map[string]string{
		"new/chat_template.jinja":   "{{ 1 }}",
		"new/tokenizer_config.json": `{"chat_template": "{{ 0 }}"}`,
		"old/tokenizer_config.json": `{"chat_template": "{{ 2 }}"}`,
		"two/tokenizer_config.json": `{"chat_template": [{"name": "tool_use", "template": "T"}, ` +
			`{"name": "default", "template": "D\n"}]}`,
		"base/tokenizer_config.json":   "{}",
		"broken/tokenizer_config.json": "{",
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	chatML := chattemplate.Named("chatml")
	for set, want := range map[string][2]string{
		"chat_template=chatml":                            {chatML},
		"chat_template=tokenizer_default":                 {},
		"chat_template=tokenizer_default_fallback_chatml": {"", chatML},
		"chat_template=a {{ b }}":                         {"a {{ b }}"},
		"chat_template=new":                               {"{{ 1 }}"},
		"chat_template=new/chat_template.jinja":           {"{{ 1 }}"},
		"chat_template_path=old":                          {"{{ 2 }}"},
		"chat_template=two":                               {"{% if tools %}\nT{% else %}\nD{% endif %}"},
		"chat_template=Qwen/Qwen2.5-0.5B-Instruct":        {"Qwen/Qwen2.5-0.5B-Instruct"},
		"chat_template_path=hf://new/model":               {"new/model"},
	} {
		model := mustLoad(t, minimal, set).Model
		if got := [2]string{model.ChatTemplate, model.FallbackChatTemplate}; got != want {
			t.Errorf("%s gives %q", set, got)
		}
	}
	for set, want := range map[string]string{
		"chat_template=chatlm":                          "did you mean chatml?",
		"chat_template=metharme":                        "a model that has it, or one of alpaca, chatml,",
		"chat_template=tokenizer_default_fallback_none": `no template is named "none"`,
		"chat_template=base":                            "it has no chat_template.jinja",
		"chat_template=broken":                          "tokenizer_config.json: unexpected end",
		"chat_template_path=templates/mine.jinja":       "does not exist",
	} {
		if _, err := load("r.yaml", minimal, set); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v", set, err)
		}
	}
}
