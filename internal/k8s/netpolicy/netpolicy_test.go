package netpolicy

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestDestinations(t *testing.T) {
	for text, want := range map[string]string{
		"10.1.2.3:9000": "{10.1.2.3/32 9000}", "10.1.2.3/16:443": "{10.1.0.0/16 443}", "[fd00::/8]:443": "{fd00::/8 443}",
		"pypi.org:443": "", "10.1.2.3": "", "10.1.2.3:0": "", "10.1.2.3:70000": "", "10.1.2.3/33:1": "",
	} {
		if got, err := ParseDestination(text); (err != nil) != (want == "") || err == nil && fmt.Sprint(got) != want {
			t.Errorf("%s gives %v, %v", text, got, err)
		}
	}
}

func TestAMangledDestinationIsRefusedOrValid(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		text := []byte([]string{"10.1.2.3/16:443", "[fd00::1]:80"}[random.IntN(2)])
		text[random.IntN(len(text))] = "0123456789:/.[]% f"[random.IntN(18)]
		if got, err := ParseDestination(string(text)); err == nil && (!got.Network.IsValid() || got.Port == 0) {
			t.Fatalf("%s gives %v", text, got)
		}
	}
}

// A policy with rules for egress would cut a run off from its package index and the Hub.
func TestARunsPolicyNeverTakesEgressAway(t *testing.T) {
	for _, isolation := range []Isolation{{}, {Ingress: true}, {Egress: true}} {
		policy := ForPeers("p", map[string]string{"run": "a"}, isolation)
		if limitsEgress := slices.Contains(policy.Spec.PolicyTypes, "Egress"); limitsEgress != isolation.Egress {
			t.Errorf("%+v gives %v", isolation, policy.Spec.PolicyTypes)
		}
	}
}
