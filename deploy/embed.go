// Package deploy carries the CRD inside the binary. It is not a public API.
package deploy

import _ "embed"

// CRD is the YAML that `make manifests` generates from api/v1.
//
//go:embed crd.yaml
var CRD []byte
