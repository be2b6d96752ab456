package terminal

import (
	"strings"
	"testing"
	"time"

	"tutti.dev/tutti/internal/record/run"
)

var sparse = run.History{
	{Step: 1, Further: map[string]float64{"rewards/chosen": 0.5, "gpu_memory_bytes": 3 << 29}},
	{Step: 2, Further: map[string]float64{"=A1,x": 1, "a\x1b[2J\n": 2}},
	{Step: 3, Further: map[string]float64{"rewards/chosen": 0}},
}

func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestCSVHasAColumnForEachFurtherMetric(t *testing.T) {
	var out strings.Builder
	err := CSV(&out, NamedHistory{Metrics: sparse})
	want := `step,epoch,loss,learning_rate,grad_norm,tokens_per_second,eval_loss,` +
		`"'=A1,x","""a\x1b[2J\n""",gpu_memory_bytes,rewards/chosen
1,0,0,0,0,0,,,,1.610612736e+09,0.5
2,0,0,0,0,0,,1,2,,
3,0,0,0,0,0,,,,,0
`
	if err != nil || out.String() != want {
		t.Errorf("got %v\n%s", err, &out)
	}
}

func TestTextHasALineForEachFurtherMetric(t *testing.T) {
	var out strings.Builder
	NewScreen(&out).FurtherMetrics(sparse)
	want := `METRIC FIRST LAST LOWEST HIGHEST STEPS =A1,x 1 1 1 1 1 "a\x1b[2J\n" 2 2 2 2 1 ` +
		`gpu_memory_bytes 1.5 GiB 1.5 GiB 1.5 GiB 1.5 GiB 1 rewards/chosen 0.5 0 0 0.5 2`
	if words(out.String()) != want {
		t.Errorf("got\n%s", &out)
	}
}

func TestTheStartSaysWhatComputes(t *testing.T) {
	for setup, want := range map[string]string{
		`{"device": "cpu"}`: "",
		`{"device_name": "H100", "micro_batch_tokens": 8192, "recompute": false,
		  "kernels": {"attention": "flash", "lora": "triton", "head": "triton"}}`: "On H100: flash attention; " +
			"triton head, lora; micro-batches of 8,192 tokens; recomputation off\n",
	} {
		event, _, _ := run.ParseEvent(`{"tutti": 1, "event": "start", "setup": ` + setup + "}")
		var out strings.Builder
		(&Progress{Screen: NewScreen(&out)}).Event(event)
		if first, rest, _ := strings.Cut(out.String(), "\n"); !strings.HasPrefix(first, "Training") || rest != want {
			t.Errorf("got\n%s", &out)
		}
	}
}

func TestStatusShowsTheGPUOnlyWhereThereIsOne(t *testing.T) {
	var cpu, gpu strings.Builder
	use := run.GPUUse{GPUMemory: 41 << 30, GPUMemoryTotal: 80 << 30, MFU: 0.43}
	NewScreen(&cpu).Status(run.Status{State: run.Succeeded}, time.Now())
	NewScreen(&gpu).Status(run.Status{State: run.Succeeded, GPUUse: use}, time.Now())
	want := "GPU memory: 41.0 GiB of 80.0 GiB at its peak GPU rate: 43.0% of the card's peak"
	if strings.Contains(cpu.String(), "GPU") || !strings.Contains(words(gpu.String()), want) {
		t.Errorf("got\n%s\n%s", &cpu, &gpu)
	}
}
