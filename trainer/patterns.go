package trainer

import (
	_ "embed"
	"encoding/json"
	"regexp"
)

//go:embed tutti_trainer/agent/patterns.json
var patterns []byte

// The agent applies the same expressions.
var (
	// LostPeer matches what gloo, NCCL and torchrun print in the survivors when a peer has gone.
	LostPeer = pattern("lost_peer")
	// SecretName matches the names of variables that hold credentials.
	SecretName = pattern("secret_name")
	// MaybeSecretName matches more names, whose values are worth hiding though not worth refusing.
	MaybeSecretName = pattern("maybe_secret_name")
	// URLPassword captures the password in a URL.
	URLPassword = pattern("url_password")
	// InnerPassword captures a credential in a connection string or a query.
	InnerPassword = pattern("inner_password")
)

func pattern(name string) *regexp.Regexp {
	var texts map[string]string
	if err := json.Unmarshal(patterns, &texts); err != nil || texts[name] == "" {
		panic("patterns.json lacks " + name)
	}
	return regexp.MustCompile(texts[name])
}
