package doctor

import (
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"

	"tutti.dev/tutti/internal/k8s/fabric"
)

// verbs are what starting, following, stopping and deleting a run take.
var verbs = []string{"create", "get", "list", "watch", "update", "patch", "delete"}

func resource(kind fabric.Kind) string { return strings.ToLower(kind.Kind) + "s" }

// denied lists those of the verbs that the server says the user lacks in the namespace.
func (v *checker) denied(kind fabric.Kind, verbs ...string) (lacking []string) {
	for _, verb := range verbs {
		review := new(authorizationv1.SelfSubjectAccessReview)
		review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
			Namespace: v.Namespace, Verb: verb, Group: kind.Group, Resource: resource(kind),
		}
		if v.readable("your rights", v.Create(v.ctx, review)) && !review.Status.Allowed {
			lacking = append(lacking, verb)
		}
	}
	return lacking
}

// mayUse reports the user's rights to a kind. Unlike PyTorchJobs, these kinds may be missing from the role admin.
func (v *checker) mayUse(kind fabric.Kind, consequence string) bool {
	lacking := v.denied(kind, verbs...)
	if len(lacking) == 0 {
		return true
	}
	what := strings.Join(lacking, ", ")
	if len(lacking) == len(verbs) {
		what = "create or read"
	}
	v.add(Warning, fmt.Sprintf("you may not %s %ss in %s%s", what, kind.Kind, v.Namespace, consequence), v.grant(kind))
	return false
}

func (v *checker) grant(kind fabric.Kind) string {
	if kind != fabric.JobSet && v.has(fabric.DataScienceV2) {
		return "have an administrator run `oc adm policy add-role-to-user training-admin USER -n " + v.Namespace + "`"
	}
	return fmt.Sprintf("have an administrator run "+
		"`kubectl -n %[1]s create role %[2]s --verb %[3]s --resource %[2]s.%[4]s` "+
		"and `kubectl -n %[1]s create rolebinding %[2]s-USER --role %[2]s --user USER`",
		v.Namespace, resource(kind), strings.Join(verbs, ","), kind.Group)
}
