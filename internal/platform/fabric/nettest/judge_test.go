package nettest

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func summary(faults []Fault) string {
	var parts []string
	for _, f := range faults {
		parts = append(parts, f.Kind+" "+strings.Join(f.Nodes, "+"))
	}
	return strings.Join(parts, ", ")
}

// allPairs asks speed about each pair of nodes. 0 is a failure.
func allPairs(nodes int, speed func(a, b int) float64) (pairs []Pair) {
	for a := range nodes {
		for b := a + 1; b < nodes; b++ {
			pair := Pair{Nodes: []string{fmt.Sprint(a), fmt.Sprint(b)}, Bus: speed(a, b)}
			if pair.Bus == 0 {
				pair.Error = "timed out"
			}
			pairs = append(pairs, pair)
		}
	}
	return pairs
}

func TestBlameNamesExactlyTheBadNodeOrLink(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		nodes, factor, link := 3+random.IntN(6), []float64{0, 0.1, 0.5, 1}[random.IntN(4)], random.IntN(2) == 0
		bad := random.IntN(nodes - 1)
		want := map[float64]string{0: Unreachable, 0.1: Slow, 0.5: Slow}[factor] + " " + fmt.Sprint(bad)
		if link {
			want += fmt.Sprint("+", bad+1)
		}
		if factor == 1 {
			want = ""
		}
		pairs := allPairs(nodes, func(a, b int) float64 {
			speed := 20 * (0.9 + 0.2*random.Float64())
			if link && a == bad && b == bad+1 || !link && (a == bad || b == bad) {
				return speed * factor
			}
			return speed
		})
		if got := summary(blame(pairs, 0)); got != want {
			t.Fatalf("got %q, want %q from %v", got, want, pairs)
		}
	}
}

func TestBlameDoesNotGuess(t *testing.T) {
	for want, faults := range map[string][]Fault{
		"unreachable 0+1":              blame(allPairs(2, func(int, int) float64 { return 0 }), 0),
		"slow 0+1":                     blame(allPairs(2, func(int, int) float64 { return 1 }), 5),
		"slow 0+1, slow 0+2, slow 1+2": blame(allPairs(3, func(a, b int) float64 { return float64(a + b) }), 5),
	} {
		if got := summary(faults); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
