package web

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"tutti.dev/tutti/internal/model/serve"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/testserver"
)

// markup would run if any text were taken for HTML.
const markup = `<img src=x onerror=document.title=1>`

type page struct {
	*testing.T
	ctx context.Context
}

// browse opens the site in Chromium, and fails the test at any exception or breach of the page's policy.
func browse(t *testing.T, s *site, fragment string) page {
	t.Helper()
	testserver.Slow(t, "Chromium")
	var program string
	for _, name := range []string{"google-chrome", "chromium-browser", "chromium", os.Getenv("CHROME_BIN")} {
		if path, err := exec.LookPath(name); err == nil {
			program = path
		}
	}
	if program == "" {
		testserver.Missing(t, "Chromium is missing: install it, or set CHROME_BIN")
	}
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.ExecPath(program),
		chromedp.WindowSize(1400, 1000), chromedp.DisableGPU, chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("host-resolver-rules",
			"MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.StartTimeout(2*time.Minute))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	p, messages, done := page{t, ctx}, chromedp.Console(ctx), make(chan bool)
	go func() {
		defer close(done)
		for m, err := range messages {
			if err == nil &&
				(m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy")) {
				t.Errorf("the console says: %s", m.Text)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stop()
		<-done
	})
	p.do(chromedp.Navigate(s.URL + "/" + fragment))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, time.Minute)
	defer cancel()
	must(p, chromedp.Do(ctx, steps...))
}

func (p page) click(selector string) { p.Helper(); p.do(chromedp.Click(chromedp.CSS(selector))) }
func (p page) keys(keys string)      { p.Helper(); p.do(chromedp.KeyEvent(keys)) }

// await waits until the expression's value, as text, has all the parts, and none of those that start with "!".
func (p page) await(expression string, parts ...string) {
	p.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		got, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && !slices.ContainsFunc(parts, func(part string) bool {
			absent, negated := strings.CutPrefix(part, "!")
			return strings.Contains(got, absent) == negated
		}) {
			return
		}
		// After an exception the page will not get there.
		if time.Now().After(deadline) || p.Failed() {
			p.Fatalf("%s is %.2000q (%v), want %q", expression, got, err, parts)
		}
	}
}

func (p page) see(selector string, parts ...string) {
	p.Helper()
	p.await(fmt.Sprintf("document.querySelector(%q).innerText", selector), parts...)
}

// drawn waits until a chart's canvas has a line in the colour of the run at that place.
func (p page) drawn(chart string, place int) {
	p.Helper()
	p.await(fmt.Sprintf(`(() => {
		const canvas = document.querySelector("[data-chart=%s] canvas");
		const hex = getComputedStyle(document.body).getPropertyValue("--series-%d");
		const [r, g, b] = hex.match(/\w\w/g).map((pair) => parseInt(pair, 16));
		const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
		let found = 0;
		for (let i = 0; i < data.length; i += 4) found += Math.hypot(data[i] - r, data[i + 1] - g, data[i + 2] - b) < 9 && data[i + 3] > 150;
		return found > 20;
	})()`, chart, place), "true")
}

func TestPageFollowsARunFromNothingToALostServer(t *testing.T) {
	s := newSite(t, "")
	p := browse(t, s, "")
	p.see("main", "No runs yet", "tutti run")

	r := s.add("live", run.Running, 100, 1e-4)
	p.see("main", "live", "Running", "Waiting for the first logged step")
	r.train(20, func(int) float64 { return 2.5 })
	p.see("#summary", "20 / 100", "2m 30s")
	r.train(30, func(int) float64 { return 1.25 })
	for chart, last := range map[string]string{"loss": "1.25", "eval_loss": "1.75", "learning_rate": "1e-4",
		"tokens_per_second": "1,234"} {
		p.see("[data-chart="+chart+"] .readout", last)
		p.drawn(chart, 0)
	}

	const background = "getComputedStyle(document.body).backgroundColor"
	p.await(background, "246, 247, 249")
	p.click("#theme")
	p.drawn("loss", 0)
	p.do(chromedp.Reload())
	p.await(background, "14, 16, 21")

	r.log("rank-0", "from zero")
	p.click("#tab-logs")
	r.log("rank-1", "from one")
	p.see(".log", "from zero", "from one")
	p.do(chromedp.SendKeys(chromedp.CSS("select"), "rank-1"))
	p.see(".log", "!from zero", "from one")

	r.emit(
		run.Event{Kind: run.EventCheckpoint, Metric: run.Metric{Step: 25}, Path: "/out/checkpoint-25"},
		run.Event{
			Kind:    run.EventRestart,
			Metric:  run.Metric{Step: 30},
			Rank:    new(1),
			Reason:  "Hang",
			Message: "no step for 5m",
		},
	)
	p.click("#tab-timeline")
	p.see(".timeline", "Checkpoint at step 25", "Restarted at step 30: Hang on rank 1", "no step for 5m")

	s.stop()
	p.see("#problem", "tutti does not answer")
}

func TestManyRunsAndALongOneByKeyboard(t *testing.T) {
	s := newSite(t, "")
	s.add("sweep-long", run.Succeeded, 100_000, 0.002).train(100_000, func(step int) float64 {
		return map[bool]float64{true: 77, false: falling(step / 1000)}[step == 54_321]
	})
	s.add("sweep-short", run.Succeeded, 50_000, 0.001).train(20_000, func(int) float64 { return 30 })
	for i := range 198 {
		s.add(fmt.Sprint("other-", i), run.Succeeded, 10, 1)
	}
	p := browse(t, s, "")
	p.see("#count", "200 runs")
	p.keys("/sweep")
	p.see("#count", "2 of 200")
	p.keys(kb.Enter + kb.ArrowDown + " ")
	p.see("#summary", "Comparing 2 runs", "sweep-long", "sweep-short")
	p.drawn("loss", 0)
	p.drawn("loss", 1)
	p.see("#differences", "optimizer.learning_rate", "0.001", "0.002", "!output.dir", "!optimizer.beta1")
	p.await(`document.querySelector("[data-chart=loss]").dataset.points <= 2000`, "true")

	// Each drag narrows the range about the middle, until the chart has single steps.
	for range 2 {
		box, err := chromedp.Run(p.ctx, chromedp.Evaluate[[]float64](
			`(({x, y, width}) => [x + width / 2, y + 40])(document.querySelector(".u-over").getBoundingClientRect())`))
		must(t, err)
		p.do(chromedp.DragAndDropXY(box[0]-8, box[1], box[0]+8, box[1]))
	}
	p.await(`document.querySelector("[data-chart=loss]").dataset.points < 300`, "true")
	p.see(".toolbar", "Show all steps")

	p.keys("4")
	p.see("#view", "optimizer.learning_rate", "Only differences")
	p.keys(kb.ArrowLeft)
	p.see("#view", "Created")
	p.do(chromedp.Navigate(s.URL + "/?again#runs=local/gone"))
	p.see("main", "No such run")
}

func TestTextStaysTextAndAnswersStandSideBySide(t *testing.T) {
	s := newSite(t, "")
	r := s.add(markup, run.Failed, 10, 1)
	r.status.Failure = &run.Failure{Reason: "Exception", Message: "message " + markup, Hint: "hint " + markup}
	r.train(3, falling).log("rank-0", "line "+markup)
	r.emit(run.Event{Kind: run.EventNotice, Message: "notice " + markup})
	s.add("tuned", run.Succeeded, 10, 1)
	const clean = `document.querySelectorAll("img").length + " " + document.title`

	p := browse(t, s, "#tab=answers")
	p.see("#view", "Serve this run", "tutti serve tuned")
	t.Setenv(serve.KeyVariable, "sesame")
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Model string }
		if json.NewDecoder(r.Body).Decode(&body) != nil || r.Header.Get("X-Api-Key") != "sesame" ||
			r.URL.Path != "/v1/chat/completions" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		for _, piece := range []string{"I am ", body.Model + ". ", markup} {
			fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":%q}}]}\n\n", piece)
		}
		fmt.Fprint(w, "data: [DONE]\n\n")
	}))
	defer model.Close()
	remove, err := s.registry.Post("tuned",
		serve.Endpoint{URL: model.URL + "/v1", Models: []string{"tuned", "tuned-base"}, NeedsKey: true})
	must(t, err)
	defer remove()
	p.do(chromedp.WaitVisible(chromedp.CSS("textarea")),
		chromedp.SendKeys(chromedp.CSS("textarea"), "Who are you?"+kb.Enter))
	p.see("[data-side=base]", "I am tuned-base. "+markup)
	p.see("[data-side=tuned]", "I am tuned. "+markup)
	p.await(clean, "1 tuned")

	p.click("#runs li:last-child button")
	p.see("#summary", "message "+markup, "hint "+markup)
	for tab, text := range map[string]string{"logs": "line ", "timeline": "notice ", "config": "/out/"} {
		p.click("#tab-" + tab)
		p.see("#view", text+markup)
		p.await(clean, "1 "+markup)
	}
}

func TestPageDrawsAnyFurtherMetricAndShowsTheGPU(t *testing.T) {
	s := newSite(t, "")
	s.add("plain", run.Succeeded, 40, 1e-4).train(40, falling)
	r := s.add("dpo", run.Running, 40, 1e-4)
	log := func(step int, further string) {
		const line = `{"tutti": 1, "event": "metrics", "step": %d, "loss": %g, "learning_rate": 1e-4, %s}` + "\n"
		r.append(r.EventsPath(), fmt.Appendf(nil, line, step, falling(step), further))
		r.status.Step, r.status.Loss = step, new(falling(step))
		must(t, r.SetStatus(r.status))
	}
	r.status.DeviceName = "NVIDIA H100 80GB HBM3"
	r.status.GPUUse = run.GPUUse{GPUMemory: 41 << 30, GPUMemoryTotal: 80 << 30, MFU: 0.43}
	for step := 1; step < 40; step++ {
		log(step, fmt.Sprintf(`"mfu": 0.43, "gpu_memory_bytes": %d, "rewards/chosen": %g`, 41<<30, -falling(step)))
	}
	p := browse(t, s, "")
	p.see("#summary", "NVIDIA H100 80GB HBM3", "41.0 GiB of 80.0 GiB", "43.0%")
	p.see("[data-chart=gpu_memory_bytes] .readout", "41.0 GiB")
	p.drawn("mfu", 0)

	log(40, fmt.Sprintf(`"eval_rewards/margins": 0.75, "constructor": 7, %q: 3`, markup))
	p.see("[data-chart='eval_rewards/margins'] .readout", "0.75")
	p.see(".charts", markup)
	p.await("document.querySelector('.charts img')", "null")

	// The other run has no line of that name, though every JavaScript object has a constructor.
	p.click(`[aria-label="Compare plain"]`)
	p.see("#summary", "Comparing 2 runs")
	p.see("[data-chart=constructor] .readout", "7")
}

func TestPageShowsSampledCompletionsWithTheirRewards(t *testing.T) {
	s := newSite(t, "")
	r := s.add("grpo", run.Running, 40, 1e-4).train(20, falling)
	sampled := func(step int, second string, reward, advantage float64) {
		const line = `{"tutti": 1, "event": "samples", "step": %d, "samples": {"prompt": "What is 3 + 4?", "completions": [` +
			`{"text": "It is 8.", "reward": 0.125, "rewards": {"number": 0, "digits": 0.125}, "advantage": %g}, ` +
			`{"text": %q, "reward": %g, "rewards": {"number": null, "digits": %[4]g}, "advantage": %g}]}}` + "\n"
		r.append(r.EventsPath(), fmt.Appendf(nil, line, step, -advantage, second, reward, advantage))
	}
	sampled(1, "It is 9.", 0.125, 0)
	sampled(20, markup, 0.875, 0.7)
	p := browse(t, s, "")
	p.click("#tab-samples")
	p.see("#view", "Step 20", "What is 3 + 4?", markup, "0.875", "digits", "they teach nothing")
	p.await("document.querySelector('#view img')", "null")
	p.picture("samples")
}
