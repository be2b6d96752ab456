package trainer

import (
	_ "embed"
	"encoding/json"
	"regexp"
)

//go:embed tutti_trainer/runtime/agent/patterns.json
var patterns []byte

// The agent applies the same expressions.
var (
	// Consequence matches what gloo, NCCL and torchrun print when a peer has gone or they were told to stop.
	Consequence = pattern("consequence")
	// Exception matches the start of a Python traceback's last line.
	Exception = pattern("exception")
	// RankPrefix matches what PyTorch puts before each line of a traceback, and captures the rank.
	RankPrefix = pattern("rank_prefix")
	// TorchrunExit matches torchrun's report of a failed child, and captures the exit code and the local rank.
	TorchrunExit = pattern("torchrun_exit")
	// NCCLWatchdog matches the reason that NCCL's watchdog gives before it aborts the process.
	NCCLWatchdog = pattern("nccl_watchdog")
	// NoRDMA matches NCCL's complaint that it has no RDMA device, which no restart will mend.
	NoRDMA = pattern("no_rdma")
	// SecretName matches the names of variables that hold credentials.
	SecretName = pattern("secret_name")
	// MaybeSecretName matches more names, whose values are worth hiding though not worth refusing.
	MaybeSecretName = pattern("maybe_secret_name")
	// URLPassword captures the password in a URL.
	URLPassword = pattern("url_password")
	// InnerPassword captures a credential in a connection string or a query.
	InnerPassword = pattern("inner_password")
	// ModelFile matches the names of the files that make up a model. No other file is pushed, or removed by a push.
	ModelFile = pattern("model_file")
)

func pattern(name string) *regexp.Regexp {
	var texts map[string]string
	if err := json.Unmarshal(patterns, &texts); err != nil || texts[name] == "" {
		panic("patterns.json lacks " + name)
	}
	return regexp.MustCompile(texts[name])
}
