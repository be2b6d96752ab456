package recipe

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func withHooksFile(t *testing.T) string {
	t.Helper()
	inFolder(t)
	if err := os.WriteFile("own.py", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	file, _ := filepath.Abs("own.py")
	return file
}

func TestHooksAreInputs(t *testing.T) {
	file := withHooksFile(t)
	r := mustLoad(t, minimal+"eval_strategy: epoch\n", "tutti.preprocess=own.py:a", "tutti.loss=own.py:b",
		"tutti.callbacks=own.py:c", "tutti.metrics=exact,own.py:d", "metric_for_best_model=own.py:e")
	count := 0
	r.EachInput(func(at *string) {
		if *at == file {
			count++
		}
	})
	if count != 5 || len(r.CodeFiles()) != 5 || r.Objective != nil || r.Scoring.BestMetric != "eval_e" ||
		!slices.Equal(r.Scoring.Metrics, []string{"exact", "d", "e"}) {
		t.Errorf("%d inputs, and %+v", count, r.Scoring)
	}
}

func TestMistakesInHooksAreNamed(t *testing.T) {
	withHooksFile(t)
	for keys, want := range map[string]string{
		"tutti.preprocess=own.py":                        `"own.py" is not FILE.py:NAME`,
		"tutti.loss=owm.py:f":                            "owm.py does not exist",
		"tutti.loss=own.py:f tutti.objective=dpo":        "tutti.loss: is for SFT, but tutti.objective is dpo",
		"tutti.callbacks=own.py:f,own.py:f":              "twice",
		"tutti.holdout=2 tutti.metrics=own.py:exact":     "rename the function",
		"tutti.holdout=2 tutti.metrics=own.py:loss":      "rename the function",
		"eval_strategy=epoch metric_for_best_model=mine": `"mine" is not one of`,
	} {
		if _, err := load("r.yaml", minimal, strings.Fields(keys)...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestARecordsHooksRunOnlyOnTheUsersFlag(t *testing.T) {
	withHooksFile(t)
	function := section{"file": "./own.py", "name": "f"}
	for role, change := range map[string]func(_, recipe section){
		"preprocessing function": func(_, recipe section) { recipe["data"].(section)["preprocess"] = function },
		"loss":                   func(_, recipe section) { recipe["train"].(section)["loss"] = function },
		"callback":               func(_, recipe section) { recipe["train"].(section)["callbacks"] = []any{function} },
		"metric": func(_, recipe section) {
			recipe["scoring"] = section{"metrics": []string{"f"}, "functions": []any{function}}
		},
	} {
		record := recordOf(t, change)
		if _, err := load("provenance.json", record); !strings.Contains(fmt.Sprint(err), "the "+role+" ./own.py:f") {
			t.Errorf("a record with a %s gives %v", role, err)
		}
		r, err := load("provenance.json", record, "tutti.trust_code=true")
		if err != nil || !filepath.IsAbs(*r.CodeFiles()[0]) {
			t.Fatalf("a trusted record with a %s gives %v", role, err)
		}
		text, _ := json.Marshal(r)
		if prompted, err := Recorded(text, nil); err != nil || len(prompted.CodeFiles()) > 0 {
			t.Errorf("asking the model would run its %s: %v", role, err)
		}
	}
}
