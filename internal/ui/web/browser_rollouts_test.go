package web

import (
	"fmt"
	"testing"

	"tutti.dev/tutti/internal/record/run"
)

func TestPageShowsRolloutsTurnByTurn(t *testing.T) {
	s := newSite(t, "")
	r := s.add("tools", run.Running, 40, 1e-4).train(2, falling)
	const line = `{"tutti": 1, "event": "samples", "step": 2, "samples": {"prompt": "The code of 7?", "completions": [` +
		`{"text": "It is 658.", "reward": 0.875, "rewards": {"number": 0.875}, "advantage": 0.7, "turns": [` +
		`{"role": "assistant", "text": "<tool_call>seven</tool_call>"}, ` +
		`{"role": "tool", "name": "look_up", "text": %q, "failed": true}, {"role": "gap", "text": "4 more turns"}, ` +
		`{"role": "tool", "name": "look_up", "text": "658"}, {"role": "assistant", "text": "It is 658."}]}, ` +
		`{"text": "", "reward": 0, "rewards": {"number": 0}, "advantage": -0.7, "overflowed": true, "turns": [` +
		`{"role": "assistant", "text": "<tool_call>7</tool_call>"}, {"role": "tool", "name": "look_up", "text": "6"}]}, ` +
		`{"text": "", "reward": null, "rewards": {"number": null}, "advantage": 0, "turns": [], ` +
		`"lost": "reset raised KeyError"}]}}` + "\n"
	r.append(r.EventsPath(), fmt.Appendf(nil, line, markup))
	p := browse(t, s, "")
	p.click("#tab-samples")
	p.see("#view tbody tr:first-child", "<tool_call>seven", markup, "4 more turns", "It is 658.", "0.875")
	p.await("[...document.querySelector('.rollout').querySelectorAll('.speaker')].map((e) => e.textContent).join()",
		"Model,look_up failed,look_up,Model")
	p.see("#view", "never saw them", "does not train: reset raised KeyError")
	p.await("document.querySelector('#view img')", "null")
	p.picture("rollouts")
}
