package recipe

import (
	"strings"
	"testing"
)

const withServer = minimal + "reward_funcs: [exact]\nuse_peft: true\nuse_vllm: true\nvllm_mode: server\n"

func TestASamplingServersAddressIsReadAsTRLReadsIt(t *testing.T) {
	inFolder(t)
	for _, c := range []struct {
		lines, url string
		port       int
	}{
		{"", "http://127.0.0.1:8000", 8000},
		{"vllm_server_host: 0.0.0.0\nvllm_server_port: 9", "http://127.0.0.1:9", 9},
		{"vllm_server_host: '::2'", "http://[::2]:8000", 0},
		{"vllm_server_base_url: https://example.com/team/v1/", "https://example.com/team", 0},
	} {
		server := mustLoad(t, withServer+c.lines).Objective.SamplingServer()
		if server.URL != c.url || server.LocalPort() != c.port || !server.Correction || server.ClipMax != 3 {
			t.Errorf("%q: got %+v", c.lines, server)
		}
	}
	if mustLoad(t, withServer+"top_p: 0.9").Objective.SamplingServer().Correction {
		t.Error("weights of narrowed draws are biased, so they must be off by default")
	}
	r := mustLoad(t, strings.Replace(withServer, "server", "colocate", 1))
	if r.Objective.SamplingServer() != nil || !strings.Contains(strings.Join(r.Notices, "\n"), "use_vllm") {
		t.Errorf("colocate has no server, and says so; got %q", r.Notices)
	}
}

func TestWhatASamplingServerCannotBeSentIsRefused(t *testing.T) {
	inFolder(t)
	for text, want := range map[string]string{
		strings.Replace(withServer, "use_peft: true\n", "", 1): "trains all weights",
		withServer + "use_dora: true":                          "use_dora",
		withServer + "load_in_4bit: true":                      "load_in_4bit",
		withServer + "vllm_importance_sampling_clip_min: 4":    "must be below",

		withServer + "vllm_importance_sampling_clip_min: 4\nvllm_importance_sampling_cap: null": "which is 3",
		withServer + "vllm_importance_sampling_clip_min: 2\nvllm_importance_sampling_cap: 1.5":  "which is 1.5",
		withServer + "vllm_server_base_url: http://a:hunter2@b/":                                "no password",
	} {
		_, err := load("r.yaml", text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
