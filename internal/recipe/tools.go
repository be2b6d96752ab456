package recipe

import (
	"net/url"
	"slices"
	"strings"
)

// websocketsPackage reaches an OpenEnv server.
const websocketsPackage = "websockets>=15"

// Toolset is nil unless the objective is GRPO with tools or an environment.
func (o *Objective) Toolset() *Toolset {
	if o == nil || o.Sampling == nil {
		return nil
	}
	return o.Sampling.Toolset
}

// locateTools finds the code of `tools` and `environment_factory`.
func locateTools(d *Draft) {
	if d.Objective.Name() != GRPO {
		return
	}
	t, factory := &d.toolset, d.text("environment_factory")
	for _, text := range Value[[]string](d, "tools") {
		tool := d.function("tools", text)
		if tool.Name != "" && slices.ContainsFunc(t.Tools, func(f Function) bool { return f.Name == tool.Name }) {
			d.Fail("tools", "two tools are named %s; rename one", tool.Name)
		}
		t.Tools = append(t.Tools, tool)
	}
	_, isFunction := ParseFunction(factory)
	switch {
	case !isFunction && strings.Contains(factory, "://"):
		t.EnvironmentURL = environmentURL(d, factory)
	case factory != "":
		t.Environment = new(d.function("environment_factory", factory))
	case len(t.Tools) == 0:
		d.Ignore("there are no tools", "max_tool_calling_iterations", "max_concurrent_rollouts", "tutti.tool_timeout",
			"tutti.max_tool_result", "tutti.max_tool_failures")
		return
	}
	d.rounds.Toolset = t
}

// environmentURL leaves the text out of its message, since it may hold a password.
func environmentURL(d *Draft, text string) string {
	address, isPlain := plainURL(text)
	if !isPlain {
		d.Fail("environment_factory", "an OpenEnv server's URL is http://HOST:PORT or https://HOST, with no "+
			"password or query, since it is stored with the run")
		return ""
	}
	return address.String()
}

// plainURL takes an HTTP address that can hold no secret.
func plainURL(text string) (*url.URL, bool) {
	address, err := url.Parse(text)
	return address, err == nil && slices.Contains([]string{"http", "https"}, address.Scheme) &&
		address.Hostname() != "" && address.User == nil && address.RawQuery == "" && address.Fragment == ""
}

// refuseMetricsWithoutTools comes once the metrics are settled. They would be taken of one turn that offers no tools.
func refuseMetricsWithoutTools(d *Draft) {
	if d.Objective.Toolset() == nil {
		return
	}
	const remedy = "would score answers that had no tools; name the metric in reward_funcs, with a weight of 0 " +
		"in reward_weights if it is not to teach"
	switch {
	case d.scoring.Compare:
		d.Fail("tutti.compare", remedy)
	case len(d.scoring.Metrics) > 0 && d.Has("tutti.metrics"):
		d.Fail("tutti.metrics", remedy)
	case len(d.scoring.Metrics) > 0:
		d.Fail("metric_for_best_model", remedy)
	}
}
