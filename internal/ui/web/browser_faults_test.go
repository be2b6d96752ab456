package web

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/jpeg"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"tutti.dev/tutti/internal/host/jsonfile"
	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/record/run"
)

func (p page) evaluate(script string) {
	p.Helper()
	p.await("(() => {"+script+"; return 'done'})()", "done")
}

func (p page) resize(width int64) { p.Helper(); p.do(chromedp.EmulateViewport(width, 800)) }

// picture keeps what the page shows, if TUTTI_SCREENSHOTS names a folder.
func (p page) picture(name string) {
	p.Helper()
	if folder := os.Getenv("TUTTI_SCREENSHOTS"); folder != "" {
		image, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
		must(p, err)
		must(p, os.WriteFile(filepath.Join(folder, name+".png"), image, 0o600))
	}
}

func TestRunsUnderWayCompareByTheirLatestValues(t *testing.T) {
	s := newSite(t, "")
	s.add("ended", run.Suspended, 100, 1).train(20, func(int) float64 { return 875.8 })
	live := s.add("live", run.Running, 100, 1).train(60, func(int) float64 { return 2 })
	offset := s.add("offset", run.Succeeded, 100, 1)
	for _, step := range []int{5, 37, 65} {
		offset.emit(run.Event{Kind: run.EventMetrics,
			Metric: run.Metric{Step: step, Loss: 1, EvalLoss: new(float64(step))}})
	}
	p := browse(t, s, "#runs=local/ended,local/live,local/offset,local/gone")
	p.resize(1280)
	p.see("#summary", "876.3", "2.5", "Loss of last step")
	p.see("#nothing", "local/gone was deleted")
	p.see("#view", "the mean of the steps since the point before")

	p.drawn("eval_loss", 2)
	at, err := chromedp.Run(p.ctx, chromedp.Evaluate[[]float64](
		`(({x, y, width}) => [x + 0.4 * width, y + 40])(document.querySelector("[data-chart=eval_loss] .u-over").getBoundingClientRect())`,
	))
	must(t, err)
	p.do(chromedp.MouseEvent("mouseMoved", at[0], at[1]))
	p.await(`[...document.querySelector("[data-chart=eval_loss] .readout").children].map((c) => c.textContent)`,
		"step 40,–,2.5,37 at 37")
	p.await(`[...document.querySelectorAll(".readout span")].every((span) =>
		span.getBoundingClientRect().right <= span.closest("figure").getBoundingClientRect().right)`, "true")
	p.picture("compare")

	p.resize(420)
	p.evaluate(`window.kept = document.querySelector("#summary .wide"); kept.scrollLeft = 90; kept.focus()`)
	live.train(70, func(int) float64 { return 3 })
	p.see("#summary", "70 / 100", "3.5")
	p.await(`[kept.isConnected, kept.scrollLeft, document.activeElement === kept]`, "true,90,true")
	p.keys(kb.Tab)
	p.await(`document.activeElement.id`, "tab-charts")
}

func TestAResumeKeepsTheFailureAndANarrowPageIsReadable(t *testing.T) {
	s := newSite(t, "")
	name := strings.Repeat("long", 13)
	r := s.add(name, run.Running, 100, 1).train(10, falling)
	r.status.State, r.status.Finished = run.Failed, r.status.Created.Add(time.Minute)
	r.status.Failure = &run.Failure{Reason: "DiskFull", Message: "no room", Hint: "Then `tutti resume x`."}
	must(t, r.RecordResume(&r.status))
	r.status.State, r.status.Failure, r.status.Finished = run.Succeeded, nil, time.Now().Add(
		30*time.Second+400*time.Millisecond)
	r.train(20, falling).log(name+"-master-0", "a line of the log")

	p := browse(t, s, "#tab=timeline")
	p.resize(420)
	p.see("#summary", "1m 30s")
	p.see(".timeline", "Failed: DiskFull", "no room", "!`")
	p.see(".timeline code", "tutti resume x")
	p.await(`document.querySelector(".timeline [data-kind=failure] div").clientWidth > 280`, "true")
	p.click("#tab-logs")
	p.await(`document.querySelector(".log samp").clientWidth > 280`, "true")
}

func TestAnswersAreThisRunsAndOutlastATabAndSayWhenTheyAreCut(t *testing.T) {
	s := newSite(t, "")
	first := s.add("tuned", run.Succeeded, 10, 1)
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `data: {"choices":[{"delta":{"content":"Half an"}}]}`+"\n\n")
	}))
	defer model.Close()
	remove, err := s.registry.Post("tuned", serve.Endpoint{URL: model.URL + "/v1", Models: []string{"tuned"}})
	must(t, err)
	defer remove()
	p := browse(t, s, "#tab=answers")
	p.do(chromedp.WaitVisible(chromedp.CSS("textarea")),
		chromedp.SendKeys(chromedp.CSS("textarea"), "Who?"+kb.Enter+" And"))
	p.see("[data-side=tuned]", "Half an", "before this answer was finished")
	p.click("#tab-config")
	p.see("#view", "optimizer")
	p.click("#tab-answers")
	p.see("[data-side=tuned]", "Half an")
	p.await(`document.querySelector("textarea").value`, "Who?", " And")

	must(t, first.Remove(t.Context()))
	s.clock = time.Now()
	s.add("tuned", run.Succeeded, 10, 1)
	p.see("#view", "an earlier run of this name", "!Half an", "!Ask")
}

func TestAServerThatIsFrozenOrFailsIsNotTakenForNews(t *testing.T) {
	s := newSite(t, "")
	var frozen sync.RWMutex
	var broken atomic.Value
	broken.Store("/api/runs")
	healthy := s.Config.Handler
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		frozen.RLock()
		defer frozen.RUnlock()
		switch {
		case !strings.HasSuffix(r.URL.Path, broken.Load().(string)):
			healthy.ServeHTTP(w, r)
		case r.URL.Path == "/api/runs":
			fmt.Fprint(w, `{"runs": [], "problem": "the cluster does not answer"}`)
		default:
			http.Error(w, "the cluster does not answer", http.StatusBadGateway)
		}
	}))
	p := browse(t, s, "#tab=config")
	p.see("main", "The runs cannot be read", "the cluster does not answer", "!No runs yet")
	broken.Store("/config")
	p.see("main", "No runs yet", "tutti init")
	s.add("live", run.Running, 10, 1)
	p.see("#view", "the cluster does not answer")
	broken.Store("nothing")
	p.see("#view", "optimizer.learning_rate")

	frozen.Lock()
	thaw := sync.OnceFunc(frozen.Unlock)
	defer thaw()
	p.see("#problem", "has not answered", "What is shown is from")
	thaw()
	p.await(`document.getElementById("problem").hidden`, "true")
}

func TestAnEvaluationIsFilteredByOutcomeAndASweepNamesItsBest(t *testing.T) {
	s := newSite(t, "")
	s.add("grid-2", run.Succeeded, 10, 1).train(10, falling)
	s.add("grid-1", run.Succeeded, 10, 1).train(10, falling)
	p := browse(t, s, "#tab=evaluation")
	p.see("#view", "Not evaluated yet", "tutti eval grid-1")

	score := func(value, low, high float64) map[string]run.Score {
		return map[string]run.Score{
			"exact":            {Value: value, Low: low, High: high},
			"recall/" + markup: {Value: value, High: 1},
		}
	}
	report := run.Evaluation{
		Rows:   3,
		Metric: "exact",
		Results: []run.Result{
			{Model: "base", Metrics: score(0.333, 0.06, 0.79)},
			{Model: "grid-1", Metrics: score(0.334, 0.07, 0.8)},
		},
		Comparisons: []run.Comparison{{Model: "grid-1", Against: "base", Metric: "exact", Better: 1, Worse: 1, P: 1}},
	}
	must(t, json.Unmarshal([]byte(`[{"model": "grid-1", "questions": 24, "base": 18, "tuned": 1, "forgot": true,
		"lost": [{"prompt": "What is the capital of France?", "answer": "billing"}]}]`), &report.Forgetting))
	for prompt, scores := range map[string][2]float64{"regressed": {1, 0}, "never right": {0, 0}, "learned": {0, 1}} {
		report.Answers = append(report.Answers, run.AnsweredRow{
			Prompt: prompt, Expected: new("wanted"), Answers: map[string]string{"base": "before", "grid-1": markup},
			Scores: map[string]*float64{"base": &scores[0], "grid-1": &scores[1]},
		})
		if prompt == "never right" {
			report.Answers[len(report.Answers)-1].Unfinished = map[string]string{"base": "cut", "grid-1": "thought"}
		}
		if prompt == "learned" {
			var small bytes.Buffer
			must(t, jpeg.Encode(&small, image.NewGray(image.Rect(0, 0, 37, 20)), nil))
			report.Answers[len(report.Answers)-1].Thumbnails = []string{
				"data:image/jpeg;base64," + base64.StdEncoding.EncodeToString(small.Bytes()), "/icon.svg",
			}
		}
	}
	must(t, jsonfile.Save(filepath.Join(s.Store.EvaluationDir("grid-1"), "report.json"), report))
	p.see("#view", "0.334 0.07 to 0.80", "cannot tell them apart", "It has forgotten", "capital of France", "All 3",
		"learned", markup)
	p.await(
		`"widths " + [...document.querySelectorAll(".answered img")].map((it) => it.naturalWidth) + "."`,
		"widths 37.",
	)
	p.picture("evaluation")
	p.click("[data-outcome=worse]")
	p.see(".answered", "regressed", "wanted", "before", "!learned", "!never right", "![cut]")
	p.click("[data-outcome=failing]")
	p.see(".answered", "never right", "!regressed", "before [cut]", "[unfinished thought]")
	p.await(`document.querySelector("#view img")`, "null")

	must(
		t,
		jsonfile.Save(filepath.Join(s.Store.Home, "sweeps", "grid.json"), json.RawMessage(`{"format": 1, "name": "grid",
		"metric": "eval_exact", "best": "grid-2", "trials": [
		{"name": "grid-1", "state": "Succeeded", "value": 0.25, "settings": {"lora_r": "8"}},
		{"name": "grid-2", "state": "Succeeded", "value": 0.75, "settings": {"lora_r": "32"}},
		{"name": "grid-3", "state": "NotStarted", "settings": {"lora_r": "64"}}]}`)),
	)
	p.click("#tab-sweep")
	p.see("#view tbody tr:nth-child(2)", "grid-2", "0.75", "best", "32")
	p.picture("sweep")
	p.click("#view .toolbar a")
	p.see("#summary", "Comparing 2 runs")
}
