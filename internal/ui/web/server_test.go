package web

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tutti.dev/tutti/internal/record/run"
)

func (s *site) request(client *http.Client, method, path string, headers ...string) (int, string) {
	request, err := http.NewRequest(method, s.URL+path, strings.NewReader("{}"))
	must(s.t, err)
	for pair := range slices.Chunk(headers, 2) {
		if request.Header.Set(pair[0], pair[1]); pair[0] == "Host" {
			request.Host = pair[1]
		}
	}
	response, err := client.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(s.t, err)
	return response.StatusCode, string(body)
}

func (s *site) get(path string, into any) {
	s.t.Helper()
	code, body := s.request(s.Client(), "GET", path)
	if code != http.StatusOK || json.Unmarshal([]byte(body), into) != nil {
		s.t.Fatalf("%s: %d %.200s", path, code, body)
	}
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := newSite(t, "")
	s.add("a", run.Succeeded, 1, 1)
	for _, c := range []struct {
		method, path string
		headers      []string
		want         int
	}{
		{"GET", "/api/runs", nil, 200},
		{"GET", "/api/runs", []string{"Host", "localhost:9", "Origin", "http://localhost:9"}, 200},
		{"GET", "/api/runs", []string{"Host", "[::1]:9"}, 200},
		{"GET", "/", []string{"Sec-Fetch-Site", "cross-site"}, 200},
		{"GET", "/", []string{"Host", "example.com"}, 403},
		{"GET", "/api/runs", []string{"Host", "localhost.example.com"}, 403},
		{"GET", "/api/runs", []string{"Sec-Fetch-Site", "cross-site"}, 403},
		{"POST", "/api/runs/local/a/ask", []string{"Origin", "https://example.com"}, 403},
		{"POST", "/api/runs/local/a/ask", []string{"Origin", "http://127.0.0.1:1"}, 403},
		{"POST", "/api/runs/local/a/ask", []string{"Origin", "null"}, 403},
		{"POST", "/api/runs/local/a/ask", []string{"Origin", s.URL}, 404},
		{"GET", "/api/runs/local/..%2Fruns%2Fa/config", nil, 404},
	} {
		if got, body := s.request(s.Client(), c.method, c.path, c.headers...); got != c.want {
			t.Errorf("%v: got %d %.80s", c, got, body)
		}
	}
}

func TestSharedPageNeedsItsToken(t *testing.T) {
	s := newSite(t, "token")
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar}
	for _, step := range []struct {
		path string
		want int
	}{{"/api/runs", 401}, {"/?token=wrong", 401}, {"/?token=token", 200}, {"/api/runs", 200}} {
		if got, _ := s.request(browser, "GET", step.path); got != step.want {
			t.Errorf("%s: got %d", step.path, got)
		}
	}
}

func TestSharedPageWorksUnderAProxysPrefix(t *testing.T) {
	s := newSite(t, "token")
	s.add("first", run.Running, 100, 1e-4)
	s.Server = httptest.NewServer(http.StripPrefix("/proxy/7878", s.Config.Handler))
	defer s.stop()
	browse(t, s, "proxy/7878/?token=token").see("main", "first", "Running")
}

func TestPageParsesNoHTMLAndNamesNoOtherHost(t *testing.T) {
	forbidden := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|https?://`)
	files, _ := fs.Glob(static, "static/*.*")
	for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, ".svg") }) {
		text, err := static.ReadFile(name)
		if found := forbidden.Find(text); err != nil || found != nil {
			t.Errorf("%s has %s (%v)", name, found, err)
		}
	}
}

func TestThinningKeepsExtremesAndTheLastStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		points, values := make([]point, 1+random.IntN(500)), []float64{}
		for i := range points {
			points[i] = point{float64(3 * i), random.NormFloat64()}
			values = append(values, points[i].value)
		}
		most := 1 + random.IntN(100)
		l := thin(points, most)
		if len(l.Step) > most || l.Step[len(l.Step)-1] != points[len(points)-1].step || slices.Max(append(l.High,
			l.Mean...)) != slices.Max(values) || slices.Min(append(l.Low, l.Mean...)) != slices.Min(values) {
			t.Fatalf("%v became %v", points, l)
		}
	}
}

func TestStepsTakenAgainCountOnce(t *testing.T) {
	s := newSite(t, "")
	r := s.add("a", run.Failed, 10, 1).train(5, func(int) float64 { return 9 })
	r.emit(run.Event{Kind: run.EventStart, Metric: run.Metric{Step: 2}})
	r.status.Step = 2
	r.train(4, func(int) float64 { return 1 })
	var answer struct{ Lines map[string]line }
	if s.get("/api/runs/local/a/series", &answer); !slices.Equal(answer.Lines["loss"].Mean, []float64{9, 9, 1, 1}) {
		t.Errorf("got %v", answer.Lines["loss"])
	}
}

func TestLongLogsAndTimelinesAreBounded(t *testing.T) {
	s := newSite(t, "")
	r := s.add("a", run.Failed, 10, 1)
	r.emit(run.Event{Kind: run.EventRestart})
	r.emit(slices.Repeat([]run.Event{{Kind: run.EventCheckpoint}}, 2*mostEntries)...)
	var timeline struct{ Events []run.Event }
	if s.get("/api/runs/local/a/timeline", &timeline); len(timeline.Events) != mostEntries ||
		timeline.Events[0].Kind != run.EventRestart {
		t.Errorf("got %d events, from %v", len(timeline.Events), timeline.Events[0])
	}
	r.append(r.LogPath(run.AllLogs), []byte(strings.Repeat("[rank-0] x\n", 3*mostLines)))
	r.log("rank-0", "10%\r100% "+strings.Repeat("é", longestLine))
	_, body := s.request(s.Client(), "GET", "/api/runs/local/a/logs")
	total, last := 0, ""
	for text := range strings.Lines(body) {
		var b batch
		if must(t, json.Unmarshal([]byte(text), &b)); len(b.Lines) > mostLines {
			t.Errorf("a batch has %d lines", len(b.Lines))
		} else if total += len(b.Lines) + b.Skipped; len(b.Lines) > 0 {
			last = b.Lines[len(b.Lines)-1][1]
		}
	}
	if total != 3*mostLines+1 || !strings.HasPrefix(last, "100% é") || len(last) > longestLine+10 {
		t.Errorf("got %d lines, the last %.40q of %d bytes", total, last, len(last))
	}
}

func BenchmarkListOf200Runs(b *testing.B) {
	s := newSite(b, "")
	for i := range 200 {
		s.add(fmt.Sprint("run-", i), run.Succeeded, 10, 1)
	}
	for b.Loop() {
		s.request(s.Client(), "GET", "/api/runs")
	}
}

func BenchmarkSeriesOf100000Steps(b *testing.B) {
	s := newSite(b, "")
	s.add("long", run.Succeeded, 100_000, 1).train(100_000, falling)
	for _, name := range []string{"first", "again"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if name == "first" {
					s.Config.Handler = Handler(s, "")
				}
				s.request(s.Client(), "GET", "/api/runs/local/long/series")
			}
		})
	}
}
