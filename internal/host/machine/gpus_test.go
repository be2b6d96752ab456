package machine

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestTheVisibleGPUsAreThoseThatPyTorchSees(t *testing.T) {
	for _, c := range []struct {
		nvidia, amd int
		env, want   string
	}{
		{3, 0, "", "0,1,2"},
		{3, 0, "CUDA=2,0,-1,1 HIP=1", "2,0"},
		{0, 0, "CUDA=0", ""},
		{0, 8, "HIP=4,5 CUDA=0", "4,5"},
		{0, 8, "ROCR=6,7", "0,1"},
		{0, 8, "ROCR=5,6,7 CUDA=2", "2"},
		{0, 8, "ROCR= HIP=0", ""},
	} {
		lookup := func(name string) (string, bool) {
			for pair := range strings.FieldsSeq(c.env) {
				if value, ok := strings.CutPrefix(pair, strings.TrimSuffix(name, "_VISIBLE_DEVICES")+"="); ok {
					return value, true
				}
			}
			return "", false
		}
		if got := strings.Join(visibleGPUs(c.nvidia, c.amd, lookup), ","); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
	t.Setenv("HIP_VISIBLE_DEVICES", "4,5")
	if env := DevicesEnv([]string{"5"}); !slices.Contains(env, "HIP_VISIBLE_DEVICES=5") {
		t.Errorf("a replica gets %q", env)
	}
}

func TestTheBuildFollowsTheDriverAndTheCards(t *testing.T) {
	// The agent passes these too, in trainer/tests/test_torch_on_ray.py.
	text, err := os.ReadFile("../../../trainer/tests/rules/cuda_builds.json")
	var cases []struct {
		Listing string
		CUDA12  bool
	}
	if err = cmp.Or(err, json.Unmarshal(text, &cases)); err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		if got := cudaBackend(c.Listing); (got == BackendCUDA12) != c.CUDA12 {
			t.Errorf("%q gives %q", c.Listing, got)
		}
	}
}
