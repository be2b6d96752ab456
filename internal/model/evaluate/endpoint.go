package evaluate

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tutti.dev/tutti/internal/host/checksum"
	"tutti.dev/tutti/internal/host/openai"
	"tutti.dev/tutti/internal/host/pyenv"
	"tutti.dev/tutti/internal/model/gguf"
)

// KeyVariable has the key of a model's URL. It is not the one of `tutti serve`, which must not reach other servers.
const KeyVariable = "TUTTI_MODEL_API_KEY"

// llama.cpp answers so many rows at once, each of up to so many tokens with its prompt.
const ggufSlots, ggufTokens = 4, 8192

// endpoint is an OpenAI-compatible API (trainer/tutti_trainer/evaluation/served_model.py).
type endpoint struct {
	URL string `json:"url"`
	// Model is empty if the server is to be asked for it.
	Model string `json:"model"`
	// KeyVariable names the key, which itself never leaves the environment.
	KeyVariable string `json:"key_variable"`
	// Content is the digest of a GGUF. What is behind a URL cannot be known.
	Content string `json:"content"`

	file        string
	imageTokens *[2]int
}

// keyVariables gives each server a variable of its own, so that none is sent another's key.
type keyVariables struct{ origins []string }

func (k *keyVariables) of(address *url.URL) string {
	origin := address.Scheme + "://" + strings.ToLower(address.Host)
	if !slices.Contains(k.origins, origin) {
		k.origins = append(k.origins, origin)
	}
	if at := slices.Index(k.origins, origin); at > 0 {
		return fmt.Sprintf("%s_%d", KeyVariable, at+1)
	}
	return KeyVariable
}

// endpointAt reads URL#MODEL. It also takes a server's bare address, and the whole URL of its chat completions.
func endpointAt(name string, keys *keyVariables) (*endpoint, error) {
	address, err := openai.Parse("a model's URL", name, KeyVariable)
	if err != nil {
		return nil, err
	}
	return &endpoint{URL: openai.Root(address), Model: address.Fragment, KeyVariable: keys.of(address)}, nil
}

// start has llama.cpp serve the endpoint's file.
func (e *endpoint) start(ctx context.Context, installer pyenv.Interpreters) (stop func(), err error) {
	files, flags := partsOf(e.file), []string{}
	if projector := gguf.ProjectorBeside(e.file); projector != "" {
		files, flags = append(files, projector), gguf.ImageFlags(projector, e.imageTokens)
	}
	for _, part := range files {
		sum, err := checksum.OfFile(part)
		if err != nil {
			return nil, err
		}
		e.Content += sum
	}
	origin, stop, err := gguf.Serve(ctx, installer, e.file, ggufSlots, ggufTokens, flags...)
	e.URL = origin + "/v1"
	return stop, err
}

var firstPart = regexp.MustCompile(`^(.*)-00001-of-(\d{5})\.gguf$`)

// partsOf lists the files that llama.cpp loads when it is given the first of a split GGUF.
func partsOf(file string) []string {
	match := firstPart.FindStringSubmatch(file)
	if match == nil {
		return []string{file}
	}
	var parts []string
	count, _ := strconv.Atoi(match[2])
	for number := range count {
		parts = append(parts, fmt.Sprintf("%s-%05d-of-%s.gguf", match[1], number+1, match[2]))
	}
	return parts
}
