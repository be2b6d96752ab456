package install

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "tutti.dev/tutti/api/v1"
	"tutti.dev/tutti/internal/operator"
	"tutti.dev/tutti/internal/operator/child"
)

func allow(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// jobRules is what the operator needs in each namespace that it serves.
func jobRules(scheduler child.GangScheduler) []rbacv1.PolicyRule {
	group := v1.GroupVersion.Group
	keep := []string{"get", "list", "watch", "create", "update", "delete"}
	rules := []rbacv1.PolicyRule{
		allow(group, v1.Plural, "get", "list", "watch", "delete"),
		allow(group, v1.Plural+"/status", "patch"),
		// OpenShift asks for this before it accepts an owner reference that blocks deletion.
		allow(group, v1.Plural+"/finalizers", "update"),
		allow("", "pods", "list", "watch", "create", "patch", "delete"),
		allow("", "pods/log", "get"),
		allow("", "services", "list", "watch", "create", "delete"),
		allow("", "events", "create", "patch"),
		allow(child.AutoscalerKind.Group, "horizontalpodautoscalers", keep...),
	}
	if scheduler != "" {
		rules = append(rules, allow(scheduler.Kind().Group, "podgroups", keep...))
	}
	return rules
}

func operatorRBAC(o Options) []client.Object {
	const nodes, lease = name + "-nodes", name + "-lease"
	ownLease := allow("coordination.k8s.io", "leases", "get", "update")
	ownLease.ResourceNames = []string{operator.LeaseName}
	return []client.Object{
		&rbacv1.ClusterRole{TypeMeta: rbacKind("ClusterRole"), ObjectMeta: meta("", name), Rules: jobRules(child.GangScheduler(o.GangScheduler))},
		bind(o, o.WatchNamespace, "ClusterRole", name),
		&rbacv1.ClusterRole{TypeMeta: rbacKind("ClusterRole"), ObjectMeta: meta("", nodes), Rules: []rbacv1.PolicyRule{allow("", "nodes", "get")}},
		bind(o, "", "ClusterRole", nodes),
		&rbacv1.Role{TypeMeta: rbacKind("Role"), ObjectMeta: meta(o.Namespace, lease), Rules: []rbacv1.PolicyRule{
			allow("coordination.k8s.io", "leases", "create"), ownLease, allow("", "events", "create", "patch"),
		}},
		bind(o, o.Namespace, "Role", lease),
	}
}

// bind grants a role to the operator in one namespace, or in all for "".
func bind(o Options, namespace, kind, role string) client.Object {
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: o.Namespace, Name: name}}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: role}
	if namespace == "" {
		return &rbacv1.ClusterRoleBinding{TypeMeta: rbacKind("ClusterRoleBinding"), ObjectMeta: meta("", role), Subjects: subjects, RoleRef: ref}
	}
	return &rbacv1.RoleBinding{TypeMeta: rbacKind("RoleBinding"), ObjectMeta: meta(namespace, role), Subjects: subjects, RoleRef: ref}
}

// userRoles extends Kubernetes' admin, edit and view roles to PyTorchJobs. Like the CRD, they outlast the operator.
func userRoles() []client.Object {
	role := func(suffix string, verbs []string, into ...string) client.Object {
		labels := map[string]string{}
		for _, name := range into {
			labels["rbac.authorization.k8s.io/aggregate-to-"+name] = "true"
		}
		return &rbacv1.ClusterRole{
			TypeMeta:   rbacKind("ClusterRole"),
			ObjectMeta: metav1.ObjectMeta{Name: "tutti-pytorchjobs-" + suffix, Labels: labels},
			Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{v1.GroupVersion.Group}, Resources: []string{v1.Plural, v1.Plural + "/scale"}, Verbs: verbs},
				allow(v1.GroupVersion.Group, v1.Plural+"/status", "get"),
			},
		}
	}
	return []client.Object{
		role("view", []string{"get", "list", "watch"}, "view"),
		role("edit", []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}, "edit", "admin"),
	}
}

func rbacKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
