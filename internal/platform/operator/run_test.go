package operator

import "testing"

func TestClusterDomain(t *testing.T) {
	for resolvConf, want := range map[string]string{
		"nameserver 10.96.0.10\nsearch ns.svc.corp.example svc.corp.example corp.example\n": "corp.example",
		"search svc.svc.k8s.test svc.k8s.test. k8s.test":                                    "k8s.test",
		"# search svc.old\nsearch home.lan\n":                                               "cluster.local",
		"":                                                                                  "cluster.local",
	} {
		if got := clusterDomain(resolvConf); got != want {
			t.Errorf("%q gives %s, want %s", resolvConf, got, want)
		}
	}
}
