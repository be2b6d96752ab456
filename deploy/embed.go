// Package deploy carries the Helm chart inside the binary, so that `tutti install` applies the same objects.
// It is not a public API.
package deploy

import "embed"

// CRD is the YAML that `make manifests` generates from api/v1.
//
//go:embed crd.yaml
var CRD []byte

// Chart has the templates that need nothing of Helm's but a few functions, and the files that they read.
//
//go:embed values.yaml alerts.yaml templates/users.yaml templates/rbac.yaml templates/deployment.yaml templates/monitoring.yaml
var Chart embed.FS
