package recipe

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestToolsTravelAndARecordDoesNotRunThem(t *testing.T) {
	file := withHooksFile(t)
	r := mustLoad(t, minimal, "tools=own.py:a,own.py:b", "environment_factory=own.py:C", "tutti.tool_timeout=90s")
	files, toolset := r.CodeFiles(), r.Objective.Toolset()
	if len(files) != 3 || *files[2] != file || r.Objective.Name() != GRPO || toolset.Timeout != 90 {
		t.Errorf("%d files, and %+v", len(files), toolset)
	}
	served := mustLoad(t, minimal, "environment_factory=http://127.0.0.1:8000")
	if !slices.Contains(served.Objective.Packages(), websocketsPackage) {
		t.Errorf("a server's recipe installs %v", served.Objective.Packages())
	}
	for want, own := range map[string]*Recipe{"the tool " + file + ":b": r, "the environment at http://127": served} {
		if code := strings.Join(own.recordedCode(), "; "); !strings.Contains(code, want) {
			t.Errorf("a rerun would ask to trust only %s", code)
		}
		text, _ := json.Marshal(own)
		if asked, err := Recorded(text, nil); err != nil || asked.Objective.Toolset() != nil {
			t.Errorf("asking the model would use %s: %v", want, err)
		}
	}
}

func TestMistakesInToolsAreNamed(t *testing.T) {
	withHooksFile(t)
	const environment = "environment_factory=own.py:C "
	for keys, want := range map[string]string{
		"tools=own.py:a": "reward_funcs: is required",
		"tools=search":   `"search" is not FILE.py:NAME`,
		"environment_factory=ws://127.0.0.1:8000":           "http://HOST:PORT",
		"environment_factory=http://me:sesame@127.0.0.1":    "no password",
		environment + "tools=own.py:a,own.py:a":             "two tools are named a",
		environment + "tutti.tool_timeout=off":              "a duration such as 30s",
		environment + "tutti.objective=dpo":                 "is for GRPO",
		environment + "tutti.holdout=2 tutti.metrics=exact": "answers that had no tools",
	} {
		_, err := load("r.yaml", minimal, strings.Fields(keys)...)
		if said := fmt.Sprint(err); !strings.Contains(said, want) || strings.Contains(said, "sesame") {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
