package recipe

import (
	"net"
	"net/url"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/recipe/keys"
)

// SamplingServer is nil unless the objective is GRPO with vllm_mode: server.
func (o *Objective) SamplingServer() *SamplingServer {
	if o == nil || o.Sampling == nil {
		return nil
	}
	return o.Sampling.Server
}

// LocalPort is 0 unless the server is on the machine, or in the pod, that trains.
func (s *SamplingServer) LocalPort() int {
	address, err := url.Parse(s.URL)
	if err != nil || address.Scheme != "http" || address.Path != "" ||
		address.Hostname() != "localhost" && address.Hostname() != "127.0.0.1" {
		return 0
	}
	port, _ := strconv.Atoi(address.Port())
	return port
}

// settleSamplingServer comes once the adapter and the quantisation are settled.
func settleSamplingServer(d *Draft) {
	var serverKeys []string
	for _, k := range keys.ServerKeys {
		serverKeys = append(serverKeys, k.Name())
	}
	if !d.Flag("use_vllm") || d.text("vllm_mode") != "server" || d.Objective.Name() != GRPO {
		if d.Flag("use_vllm") {
			serverKeys = append([]string{"use_vllm"}, serverKeys...)
		} else {
			serverKeys = append([]string{"vllm_mode"}, serverKeys...)
		}
		d.Ignore("completions are sampled from the weights that train; only GRPO's use_vllm with "+
			"vllm_mode: server takes a server", serverKeys...)
		return
	}
	server := &d.samplingServer
	d.rounds.Server, server.URL = server, samplingServerURL(d)
	if server.LocalPort() == 0 {
		d.Ignore("the server is not one that tutti starts", "vllm_tensor_parallel_size")
	}
	settleCorrection(d)
	if obstacle := notSentAsAdapter(d); obstacle != "" {
		d.Fail("vllm_mode", "a server is sent only a plain LoRA adapter, and this run %s; change that, or set "+
			"vllm_mode: colocate to sample from the weights that train", obstacle)
	}
}

// samplingServerURL leaves the text out of its message, since it may hold a password.
func samplingServerURL(d *Draft) string {
	key, text := "vllm_server_base_url", d.text("vllm_server_base_url")
	if text == "" {
		key, text = "vllm_server_host", "http://"+net.JoinHostPort(
			strings.Trim(d.text("vllm_server_host"), "[]"), strconv.Itoa(d.whole("vllm_server_port")))
	} else {
		d.Ignore("vllm_server_base_url is given", "vllm_server_host", "vllm_server_port")
	}
	address, isPlain := plainURL(text)
	if !isPlain {
		d.Fail(key, "a sampling server's address is http://HOST:PORT or https://HOST, with no password or query, "+
			"since it is stored with the run; its key goes in TUTTI_API_KEY")
		return ""
	}
	// TRL's default is the address on which a server listens.
	if address.Hostname() == "0.0.0.0" {
		address.Host = strings.Replace(address.Host, "0.0.0.0", "127.0.0.1", 1)
	}
	return strings.TrimSuffix(strings.TrimRight(address.String(), "/"), "/v1")
}

func settleCorrection(d *Draft) {
	const (
		key, low, high = "vllm_importance_sampling_correction", "vllm_importance_sampling_clip_min",
			"vllm_importance_sampling_clip_max"
		bias = "with top_p, top_k or min_p the server's probabilities are shares of fewer tokens than the trainer's, " +
			"so importance weights shrink with a completion's length"
	)
	server, narrowed := &d.samplingServer, d.rounds.TopP < 1 || d.rounds.TopK > 0 || d.rounds.MinP > 0
	if former := "vllm_importance_sampling_cap"; d.Has(former) {
		server.ClipMax = Value[float64](d, former)
	}
	server.Correction = d.Flag(key) || !d.Has(key) && !narrowed
	switch {
	case narrowed && server.Correction:
		d.Notice(key + ": " + bias)
	case narrowed && !d.Has(key):
		d.Notice(key + " is off: " + bias)
	}
	switch {
	case !server.Correction:
		d.Ignore(key+" is off", "vllm_importance_sampling_mode", low, high)
	case server.ClipMax > 0 && server.ClipMin >= server.ClipMax:
		d.Fail(low, "must be below %s, which is %g", high, server.ClipMax)
	}
}

// notSentAsAdapter goes by the keys. The trainer looks at the adapter itself, which may be an earlier run's.
func notSentAsAdapter(d *Draft) string {
	l := d.Lora
	switch {
	case l == nil:
		return "trains all weights, without use_peft"
	case d.Model.Bits > 0:
		return "quantises its base, with load_in_" + strconv.Itoa(d.Model.Bits) + "bit"
	case d.Train.QatWeights != "":
		return "rounds its weights, with qat"
	case l.Dora:
		return "has use_dora"
	case len(l.ModulesToSave) > 0:
		return "has lora_modules_to_save"
	case len(l.Parameters) > 0:
		return "has lora_target_parameters"
	case l.Bias != "none":
		return "trains biases, with lora_bias"
	}
	return ""
}
