package keys

import (
	"time"

	"go.yaml.in/yaml/v3"
)

const toolset = "objective.sampling.toolset."

var toolsetSection = Section{
	Type: "Toolset", Paths: "objective.sampling.toolset", Doc: "says what GRPO's rollouts can call.",
	Stored: "tools? environment? environment_url? max_iterations timeout max_result max_failures max_concurrent",
	Derived: []Derived{
		{"tools", "[]Function", "", asApplied},
		{"environment", "*Function", "", asApplied},
		{"environment_url", "string", "An OpenEnv server.", asApplied},
	},
}

var tools = []Key{
	{Names: "tools", Type: Words, Feeds: toolset + "tool_names",
		Meaning: "[Functions that the model can call](tools.md), each as `FILE.py:NAME`."},
	{Names: "environment_factory", Type: Word, Feeds: toolset + "environment_name " + toolset + "served",
		Meaning: "[An environment](tools.md#environments) as `FILE.py:NAME`, or an OpenEnv server's URL."},
	{Names: "max_tool_calling_iterations", Type: limit(1), Field: toolset + "max_iterations", Unset: "no limit",
		Meaning: "The most turns whose calls are run."},
	{Names: "max_concurrent_rollouts", Type: Whole(1, 512), Field: toolset + "max_concurrent", Default: "128",
		Harmless: howComputed,
		Meaning:  "The most rollouts, and so processes, that a rank has at once. At least a group."},
	{Names: "tutti.tool_timeout", Type: NewType(scalarSchema, parseTimeLimit), Field: toolset + "timeout",
		Default: "1m", Harmless: toolLimit, Meaning: "The time limit of a call."},
	{Names: "tutti.max_tool_result", Type: atLeast(1), Field: toolset + "max_result", Default: "10000",
		Meaning: "A longer result is cut to so many characters."},
	{Names: "tutti.max_tool_failures", Type: UpToOne, Field: toolset + "max_failures", Default: "0.9",
		Harmless: toolLimit,
		Meaning:  "The run stops if a larger share of the calls fails for three rounds; 1 never stops it."},
}

const toolLimit = "may have to be raised for a run that it has stopped"

// parseTimeLimit gives seconds.
func parseTimeLimit(into *float64, node *yaml.Node) error {
	var limit time.Duration
	if err := parseDuration(&limit, node); err != nil || limit <= 0 {
		return Expected("a duration such as 30s or 5m", node)
	}
	*into = limit.Seconds()
	return nil
}
