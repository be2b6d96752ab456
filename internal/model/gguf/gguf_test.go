package gguf

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/record/progress"
)

// modelOf stands in for the trainer, with write as its chat template.
func modelOf(bos string, write func([]message) string) model {
	m := model{BOS: bos}
	for _, chat := range slices.Concat(frameChats, probeChats) {
		m.Chats = append(m.Chats, prompt{Text: bos + write(chat)})
	}
	return m
}

func templateAndNotice(m model) (string, string) {
	var notices bytes.Buffer
	text := Export{Reporter: progress.Lines{To: &notices}}.ollamaTemplate(m)
	return text, notices.String()
}

func TestOllamasTemplateWritesAnyMarksAsTheyAre(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"""`, "{{", "}}", "\n", " ", `\`, `\"`, "<|x|>", "`", "é", ""}
	mark := func() string { return pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))] }
	for range 300 {
		marks := map[string][2]string{
			"system":    {mark(), mark()},
			"user":      {mark(), mark()},
			"assistant": {mark(), mark()},
		}
		standing, cue := mark(), mark()
		write := func(chat []message) (text string) {
			if chat[0].Role != "system" {
				text = standing
			}
			for _, m := range chat {
				text += marks[m.Role][0] + m.Content + marks[m.Role][1]
			}
			return text + cue
		}
		text, notice := templateAndNotice(modelOf("<s>", write))
		long := slices.Concat(probeChats[1], probeChats[2][1:], probeChats[2][1:])
		if got := render(text, long); got != write(long) || notice != "" || strings.Contains(text, `"""`) {
			t.Fatalf("%s\nwrites %q for %q; %s", text, got, write(long), notice)
		}
	}
}

func TestATemplateThatOllamaCannotFollowIsToldOf(t *testing.T) {
	shouting := modelOf("", func(chat []message) string { return strings.ToUpper(chat[len(chat)-1].Content) })
	if _, notice := templateAndNotice(shouting); !strings.Contains(notice, "WHAT IS THE CAPITAL") {
		t.Errorf("got %q", notice)
	}
}

func TestGibberishFailsTheCheck(t *testing.T) {
	answers := []answer{{Tokens: make([]int, 4)}, {Tokens: make([]int, 6)}}
	var rounded, damaged Check
	if err := rounded.weigh(answers, []int{4, 5}); err != nil || rounded.Same != 1 || rounded.Agreement != 0.9 {
		t.Errorf("%+v, %v", rounded, err)
	}
	if damaged.weigh(answers, []int{1, 2}) == nil {
		t.Errorf("%+v passes", damaged)
	}
}
