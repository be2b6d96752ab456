package recipe

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRetainIsAFlagOrAFileThatTravels(t *testing.T) {
	inFolder(t)
	if err := os.WriteFile("own.txt", []byte("Hi\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for keys, want := range map[string]*Retain{
		"": nil, "tutti.retain=false": nil, "tutti.retain=true": {Weight: 1},
		"tutti.retain=own.txt tutti.retain_weight=2": {File: absolute("own.txt"), Weight: 2},
	} {
		r := mustLoad(t, minimal, strings.Fields(keys)...)
		if diff := cmp.Diff(want, r.Train.Retain); diff != "" {
			t.Errorf("%s: %s", keys, diff)
		}
		inputs := r.recordedInputs()
		if travels := *inputs[len(inputs)-1] == absolute("own.txt"); travels != strings.Contains(keys, "own.txt") {
			t.Errorf("%s: the file travels: %t", keys, travels)
		}
	}
}

func TestOSFTTrainsWholeMatricesInFloat32(t *testing.T) {
	inFolder(t)
	r := mustLoad(t, minimal+"use_peft: true\ndtype: bfloat16\n", "peft_method=osft")
	if r.Lora != nil || r.Train.UnfreezeRatio != 0.25 || r.Model.Dtype != "float32" ||
		!strings.Contains(fmt.Sprint(r.Notices), "OSFT keeps its weights in float32") {
		t.Errorf("got %+v", r)
	}
}

func TestMistakesAgainstForgettingAreNamed(t *testing.T) {
	inFolder(t)
	for keys, want := range map[string]string{
		"tutti.retain=ture":                      "ture does not exist",
		"tutti.retain=.":                         "not a file of prompts",
		"tutti.retain_weight=0":                  "above 0",
		"unfreeze_rank_ratio=0.3":                "set peft_method: osft",
		"peft_method=osft unfreeze_rank_ratio=0": "above 0, up to 1",
		"peft_method=osft use_peft=true":         "contradicts --set use_peft",
		"peft_method=osft load_in_4bit=true":     "cannot be trained itself",
	} {
		if _, err := load("r.yaml", minimal, strings.Fields(keys)...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
