package terminal

import (
	"fmt"
	"math"
	"slices"

	"github.com/guptarohit/asciigraph"

	"tutti.dev/tutti/internal/record/run"
)

const (
	plotHeight = 12
	// plotMargin leaves room for the labels.
	plotMargin = 16
	widestPlot = 100
)

// Plot draws the loss by step, and under it the held-out loss where that was measured more than once.
func (s Screen) Plot(metrics []run.Metric) {
	var loss, heldOut [][2]float64
	for _, m := range metrics {
		if value := m.Value("loss"); value != nil {
			loss = append(loss, [2]float64{float64(m.Step), *value})
		}
		if m.EvalLoss != nil {
			heldOut = append(heldOut, [2]float64{float64(m.Step), *m.EvalLoss})
		}
	}
	s.curve("Loss", loss, plotHeight)
	s.curve("Held-out loss", heldOut, plotHeight/2)
}

func (s Screen) curve(title string, points [][2]float64, height int) {
	if len(points) < 2 {
		return
	}
	values := columns(points, max(10, min(widestPlot, s.width())-plotMargin))
	options := axes(points[0][0], points[len(points)-1][0], height, min(5, len(points), len(values)/10+1))
	if s.color {
		options = append(options, asciigraph.SeriesColors(asciigraph.Green))
	}
	fmt.Fprintf(s, "%s\n%s\n\n", s.paint(bold, title+" by step"), asciigraph.Plot(values, options...))
}

func axes(firstStep, lastStep float64, height, ticks int) []asciigraph.Option {
	return []asciigraph.Option{
		asciigraph.Height(height),
		asciigraph.YAxisValueFormatter(func(v float64) string { return fmt.Sprintf("%8.4f", v) }),
		asciigraph.XAxisRange(firstStep, lastStep),
		asciigraph.XAxisTickCount(ticks),
		asciigraph.XAxisValueFormatter(func(v float64) string { return count(int(math.Round(v))) }),
	}
}

// columns gives each of width equal stretches of steps the mean of its points, or the line between its neighbours.
func columns(points [][2]float64, width int) []float64 {
	first, last := points[0][0], points[len(points)-1][0]
	values, next := make([]float64, width), 0
	for i := range values {
		at := func(column float64) float64 { return first + (last-first)*column/float64(width-1) }
		from, sum := next, 0.0
		for ; next < len(points) && points[next][0] <= at(float64(i)+0.5); next++ {
			sum += points[next][1]
		}
		if next > from {
			values[i] = sum / float64(next-from)
		} else {
			a, b := points[next-1], points[next]
			values[i] = a[1] + (b[1]-a[1])*(at(float64(i))-a[0])/(b[0]-a[0])
		}
	}
	return values
}

// Sample returns up to most entries, evenly spread from the first to the last.
func Sample(metrics []run.Metric, most int) []run.Metric {
	if len(metrics) <= most {
		return metrics
	}
	sample := slices.Clone(metrics[:most])
	for i := range sample {
		sample[i] = metrics[i*(len(metrics)-1)/(most-1)]
	}
	return sample
}
