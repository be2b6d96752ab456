package trainer

import _ "embed"

// ServeRequirements names what serving needs beside Own.
//
//go:embed requirements-serve.txt
var ServeRequirements string

// ServeConstraints pins what Own does not.
//
//go:embed constraints-serve.txt
var ServeConstraints string

// Gate is the one module that guards a vLLM whose image knows nothing of tutti.
//
//go:embed tutti_trainer/serving/gate.py
var Gate string

// VLLM is the script that starts that vLLM.
//
//go:embed tutti_trainer/serving/vllm.py
var VLLM string
