package job

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/recipe"
)

func TestResizingChangesOnlyTheBatchOfAStoredRecipe(t *testing.T) {
	j, err := FromRecipe("old", &recipe.Recipe{Placement: recipe.Placement{Nodes: 1, Procs: 1}})
	if err != nil {
		t.Fatal(err)
	}
	// Its trainer knows neither more fields nor fewer, and a float64 would round the number.
	files := j.settings()
	files[recipeFile] = `{"format": 1, "train": {"batch_size": 8, "accumulation": 3, "gone": 9007199254740993}, "other": null}`
	if err := j.ResizeForResume(0, 4); err != nil {
		t.Fatal(err)
	}
	type stored struct {
		Format int
		Train  map[string]int64
	}
	var got stored
	var sections map[string]any
	for _, into := range []any{&got, &sections} {
		if err := json.Unmarshal([]byte(files[recipeFile]), into); err != nil {
			t.Fatal(err)
		}
	}
	want := stored{1, map[string]int64{"batch_size": 6, "accumulation": 1, "gone": 9007199254740993}}
	if !reflect.DeepEqual(got, want) || len(sections) != 3 {
		t.Errorf("the recipe became %s", files[recipeFile])
	}
}

func TestResizingCountsRanksThatShareRowsOnce(t *testing.T) {
	for procs, refusal := range map[int]string{8: "", 3: "groups of 2 ranks", 6: "global batch of 4 rows"} {
		j, err := FromRecipe("long", &recipe.Recipe{
			Format: 1, Train: recipe.Train{BatchSize: 2, Accumulation: 1},
			Layout: &recipe.Layout{Context: 2}, Placement: recipe.Placement{Nodes: 1, Procs: 4},
		})
		if err != nil {
			t.Fatal(err)
		}
		err = j.ResizeForResume(0, procs)
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%d ranks: %v", procs, err)
		}
		if r, _ := j.Recipe(); err == nil && r.Train.BatchSize*r.Train.Accumulation != 1 {
			t.Errorf("%d ranks: the batch became %+v", procs, r.Train)
		}
	}
}
