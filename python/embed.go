// Package python carries the part of the Python package that scripts import within a run. It is not a public API.
package python

import _ "embed"

// Report is the module that a run's ranks get as `tutti`, so that they need no wheel.
//
//go:embed tutti/report.py
var Report []byte
