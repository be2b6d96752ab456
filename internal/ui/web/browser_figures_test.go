package web

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"tutti.dev/tutti/internal/host/jsonfile"
	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/record/run"
)

// rewarded is a GRPO run, whose losses are only rounding.
func rewarded(s *site, name string, top float64) {
	r := s.add(name, run.Succeeded, 20, 1e-4)
	r.emit(run.Event{Kind: run.EventData, Data: &run.DataReport{Rows: 9, EvalRows: 4, Objective: "grpo"}})
	for step := 1; step <= 20; step++ {
		const line = `{"tutti": 1, "event": "metrics", "step": %d, "loss": 1e-9, "learning_rate": 1e-4, "entropy": 2, ` +
			`"reward": %g, "eval_reward": %[2]g, "eval_loss": %g}` + "\n"
		r.append(r.EventsPath(), fmt.Appendf(nil, line, step, top*float64(step)/20, 1e-16/float64(step)))
	}
	r.status.Apply(run.Event{
		Kind: run.EventProgress, Metric: run.Metric{Step: 20, Loss: 1e-9, EvalLoss: new(1e-16)},
		Leading: &run.Figure{Name: "reward", Value: new(top - 0.125)},
		Best:    &run.Best{Metric: "eval_reward", Value: top, Step: 15},
	})
	must(s.t, r.SetStatus(r.status))
}

// onScreen waits until all of an element is within the window.
func (p page) onScreen(selector string) {
	p.Helper()
	p.await(fmt.Sprintf(`(({ left, right, top, bottom }) => left >= 0 && top >= 0 && right <= innerWidth &&
		bottom <= innerHeight)(document.querySelector(%q).getBoundingClientRect())`, selector), "true")
}

func TestGRPOLeadsWithItsRewardAndComparedRunsHaveAWinner(t *testing.T) {
	s := newSite(t, "")
	long := strings.Repeat("long-name-", 4) + "sweep1"
	s.add("plain", run.Succeeded, 10, 1).train(10, falling)
	rewarded(s, "weak", 0.5)
	rewarded(s, long, 0.75)
	p := browse(t, s, "#runs=local/weak")
	p.resize(1280)
	p.see("#summary dl > :first-child", "Reward of last step", "0.375")
	p.see("#summary", "Best held-out reward", "0.5 at step 15", "!Held-out loss", "!e-16")
	p.see("[data-id='local/weak']", "reward 0.375")
	p.drawn("reward", 0)
	p.await(`[...document.querySelectorAll("[data-chart]")].slice(0, 3).map((it) => it.dataset.chart)`,
		"reward,eval_reward,loss")
	p.picture("grpo")

	p.click(fmt.Sprintf("[aria-label='Compare %s']", long))
	p.see("#summary tbody tr:nth-child(2)", "0.75 at step 15", "best")
	p.see("#summary tbody tr:nth-child(1)", "0.5 at step 15", "!best")
	p.onScreen("#summary .badge.best")
	p.picture("grpo-compare")
	p.resize(420)
	p.onScreen("#summary .badge.best")
	p.picture("grpo-compare-narrow")

	p.do(chromedp.Navigate(s.URL + "/?again#runs=local/" + long + "&tab=sweep"))
	p.onScreen("#summary dd")
	p.onScreen("#tab-sweep")
	p.picture("grpo-narrow")

	p.do(chromedp.Navigate(s.URL + "/?once-more#runs=local/weak,local/plain&tab=config"))
	p.see("#view", "objective\tgrpo\tsft", "!candidates")
	p.see("#summary", "!best\n")
}

func TestARunIsSaidToHoldNothingOutOnlyIfItDoesNot(t *testing.T) {
	s := newSite(t, "")
	for name, heldOut := range map[string]int{"with": 5, "without": 0} {
		r := s.add(name, run.Suspended, 100, 1)
		r.emit(run.Event{Kind: run.EventData, Data: &run.DataReport{Rows: 50, EvalRows: heldOut}})
		r.train(5, falling)
	}
	p := browse(t, s, "#runs=local/with")
	p.see("[data-chart=eval_loss]", "No evaluation so far")
	p.click("[data-id='local/without'] button")
	p.see("[data-chart=eval_loss]", "Nothing is held out")
}

func TestASampleStaysWhileNewerOnesArrive(t *testing.T) {
	s := newSite(t, "")
	r := s.add("grpo", run.Running, 40, 1e-4).train(1, falling)
	sampled := func(step int) {
		const line = `{"tutti": 1, "event": "samples", "step": %d, "samples": {"prompt": "Question %[1]d", ` +
			`"completions": [{"text": "a", "reward": 1, "rewards": {"r": 1}, "advantage": 1}]}}` + "\n"
		r.append(r.EventsPath(), fmt.Appendf(nil, line, step))
	}
	sampled(1)
	p := browse(t, s, "#tab=samples")
	p.see(".samples", "Question 1")
	p.evaluate(`window.place = document.querySelector(".samples").getBoundingClientRect().top`)
	sampled(2)
	r.train(2, falling)
	p.see("#view", "Show newer samples", "!Question 2")
	p.await(`document.querySelector(".samples").getBoundingClientRect().top === place`, "true")
	p.click(".newer")
	p.see(".samples", "Question 2")
}

func TestASweepShowsTrialsThatWereResumedOrDeleted(t *testing.T) {
	s := newSite(t, "")
	s.add("grid-1", run.Succeeded, 10, 1).train(10, func(int) float64 { return 2 })
	path := filepath.Join(s.Store.Home, "sweeps", "grid.json")
	must(t, jsonfile.Save(path, json.RawMessage(`{"format": 1, "name": "grid", "metric": "eval_loss", "best": "grid-2",
		"trials": [{"name": "grid-1", "state": "Suspended", "value": 9, "settings": {"lora_r": "8"}},
		{"name": "grid-2", "state": "Succeeded", "value": 0.75, "step": 10, "settings": {"lora_r": "32"}}]}`)))
	p := browse(t, s, "#tab=sweep")
	p.see("#view tbody tr:nth-child(1)", "Succeeded", "2.5", "best")
	p.see("#view tbody tr:nth-child(2)", "Deleted", "!best", "!0.75")
	text, err := os.ReadFile(path)
	if must(t, err); !strings.Contains(string(text), "Suspended") {
		t.Error("the page has changed the sweep's record")
	}
}

func TestAnEvaluationOfPairsShowsBothSidesAndEachScore(t *testing.T) {
	s := newSite(t, "")
	s.add("dpo", run.Succeeded, 10, 1).train(10, falling)
	must(t, jsonfile.Save(filepath.Join(s.Store.EvaluationDir("dpo"), "report.json"), json.RawMessage(`{"rows": 1,
		"metric": "preference", "results": [
		{"model": "dpo", "metrics": {"preference": {"value": 0.8125, "low": 0.625, "high": 0.875}}}],
		"answers": [{"prompt": "Peru?", "expected": "Lima", "rejected": "Cusco", "answers": {"base": "L", "dpo": "xq"},
		"scores": {"base": 0, "dpo": 1}, "unfinished": {"dpo": "cut"}}]}`)))
	p := browse(t, s, "#tab=evaluation")
	p.see("#view", fmt.Sprintf("%.3f %.2f to %.2f", 0.8125, 0.625, 0.875), "dpo: 1 of 1 answers were cut",
		"Prefers the chosen 1", "!Fine", "Rejected", "Cusco", "preference 0", "preference 1")
	p.picture("pairs")
}

func TestAFrozenServerIsNamedAndACheckpointCanBeAsked(t *testing.T) {
	usual := replyPatience
	replyPatience = 300 * time.Millisecond
	t.Cleanup(func() { replyPatience = usual })
	s := newSite(t, "")
	live := s.add("live", run.Running, 30, 1)
	live.status.Checkpoint = "/out/checkpoint-20"
	live.train(20, falling)
	// Like a stopped process, it takes connections and reads nothing.
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer frozen.Close()
	p := browse(t, s, "#tab=answers")
	p.see("#view", "tutti serve live --checkpoint 20")
	remove, err := s.registry.Post("live",
		serve.Endpoint{URL: "http://" + frozen.Addr().String() + "/v1", Models: []string{"live"}, Checkpoint: "20"})
	must(t, err)
	defer remove()
	p.do(chromedp.WaitVisible(chromedp.CSS("textarea")), chromedp.SendKeys(chromedp.CSS("textarea"), "Hi"+kb.Enter))
	p.see(".pair", "checkpoint 20", "does not answer; stop it", "!tcp", "!context")
}

func TestAnAxisHasOneNotationAndNoLabelTwice(t *testing.T) {
	p := browse(t, newSite(t, ""), "")
	p.evaluate(`import("./format.js").then((it) => { window.labels = it.tickLabels })`)
	for ticks, want := range map[string]string{
		"1000, 1500, 2000":     "1,000|1,500|2,000",
		"0, 20000, 40000":      "0|20K|40K",
		"16210, 16220, 16230":  "16,210|16,220|16,230",
		"0, 1e31, 2e31":        "0|1e31|2e31",
		"0.69314, 0.69315":     "0.69314|0.69315",
		"0, 0.00005, 0.0001":   "0|5e-5|1e-4",
		"0.1, 0.1 + 0.2, null": "0.1|0.3|",
	} {
		p.await(`"<" + labels([`+ticks+`]).join("|") + ">"`, "<"+want+">")
	}
	p.evaluate(`import("./format.js").then((it) => { window.number = it.number })`)
	p.await(`[2.5e31, -3e12, 123456].map(number).join("|")`, "2.5e31|-3e12|123,456")
}
