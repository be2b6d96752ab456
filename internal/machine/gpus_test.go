package machine

import (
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
	for listing, want := range map[string]string{
		"580.65.06, 9.0\n580.65.06, 12.0\n": "",
		"570.172.08, 9.0\n":                 BackendCUDA12,
		"580.65.06, 8.0\n580.65.06, 7.0\n":  BackendCUDA12,
		"":                                  "",
	} {
		if got := cudaBackend(listing); got != want {
			t.Errorf("%q gives %q", listing, got)
		}
	}
}
