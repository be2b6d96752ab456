// Package openai reads the addresses of OpenAI-compatible APIs.
package openai

import (
	"fmt"
	"net/url"
	"strings"
)

// Parse never quotes the URL in an error, since it may hold a password.
func Parse(what, text, keyVariable string) (*url.URL, error) {
	address, err := url.Parse(text)
	switch {
	case err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "":
		return nil, fmt.Errorf("%s must be like http://127.0.0.1:8000/v1", what)
	case address.User != nil || address.RawQuery != "":
		return nil, fmt.Errorf("%s must hold no password or query; export the key as %s", what, keyVariable)
	}
	return address, nil
}

// Root is what the API's paths follow. It also takes a server's bare address, and the URL of its chat completions.
func Root(address *url.URL) string {
	path := strings.TrimSuffix(strings.TrimRight(address.EscapedPath(), "/"), "/chat/completions")
	if path == "" {
		path = "/v1"
	}
	return address.Scheme + "://" + address.Host + path
}
