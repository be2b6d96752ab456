package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestJudge(t *testing.T) {
	got := judge(map[cell][]float64{
		{startHuge, tutti}:     {9, 2, 1},
		{startHuge, plainSame}: {1, 2},
		{startMany, tutti}:     {4},
		{startMany, plainSame}: {2},
		{memoryJobs, tutti}:    {150, 201},
		{writes, upstream}:     {33},
	})
	want := []verdict{
		{startHuge, "within 1.5x of a plain client, same pods", 2, 2.25, true},
		{startMany, "within 1.5x of a plain client, same pods", 4, 3, false},
		{memoryJobs, "at most 200", 201, 200, false},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
