package kube

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/podspec"
	"tutti.dev/tutti/internal/secret"
	"tutti.dev/tutti/internal/target"
)

func (s *Submission) secretName() string { return s.name + "-environment" }

// takeCredentials picks from this environment what the run will need, and nothing else.
func (s *Submission) takeCredentials(ctx context.Context) error {
	names := []string{"HF_TOKEN"}
	if r := s.spec.Recipe; r != nil && r.Tracking != nil {
		names = append(names, "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")
	}
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			s.secrets[name] = value
		}
	}
	if index := s.placement.PackageIndex; secret.InURL(index) {
		s.secrets["PIP_INDEX_URL"] = index
	}
	name, key, _ := strings.Cut(s.placement.S3Secret, "/")
	if name == "" && !job.UsesS3(s.fetch, s.upload) || name != "" && !s.online {
		return nil
	}
	credentials, err := s.places.Credentials(ctx, s.placement)
	if err != nil {
		return target.Mistake{Err: err}
	}
	if name == "" {
		maps.Copy(s.secrets, credentials.Env())
		return nil
	}
	// A storage-config with one entry needs no key named.
	var stored corev1.Secret
	if err := s.target.Cluster.Get(ctx, s.target.Cluster.Key(name), &stored); err == nil && key == "" && len(stored.Data) == 1 {
		s.placement.S3Secret = name + "/" + slices.Collect(maps.Keys(stored.Data))[0]
	}
	return nil
}

func fromSecret(name string, optional bool) corev1.EnvFromSource {
	source := corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}
	if optional {
		source.SecretRef.Optional = &optional
	}
	return source
}

func (s *Submission) offerCredentials(c *corev1.Container) {
	if len(s.secrets) > 0 {
		// A dry run does not print the Secret, and its job should start without it.
		c.EnvFrom = append(c.EnvFrom, fromSecret(s.secretName(), s.spec.DryRun))
	}
	if index := s.placement.PackageIndex; index != "" && !secret.InURL(index) {
		podspec.Offer(c, "PIP_INDEX_URL", index)
	}
	if name, key, hasKey := strings.Cut(s.placement.S3Secret, "/"); hasKey {
		podspec.OfferFrom(c, "STORAGE_CONFIG", corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: key,
		}})
	} else if name != "" {
		c.EnvFrom = append(c.EnvFrom, fromSecret(name, false))
	}
}

func mayPatch(group, resource, name string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: []string{name}, Verbs: []string{"patch"}}
}

// addAccount grants rules to the user's service account, or else to a new one, and returns its name.
func (s *Submission) addAccount(ctx context.Context, part string, rules ...rbacv1.PolicyRule) string {
	role := &rbacv1.Role{ObjectMeta: s.meta(part), Rules: rules}
	name := cmp.Or(s.placement.ServiceAccount, role.Name)
	if s.placement.ServiceAccount == "" {
		var usual corev1.ServiceAccount
		if s.online && !s.openShift {
			// People attach their registries to the default account. OpenShift attaches its own to each.
			_ = s.target.Cluster.Get(ctx, s.target.Cluster.Key("default"), &usual)
		}
		s.parts = append(s.parts, &corev1.ServiceAccount{ObjectMeta: s.meta(part), ImagePullSecrets: usual.ImagePullSecrets})
	}
	s.parts = append(s.parts, role, &rbacv1.RoleBinding{
		ObjectMeta: s.meta(part), Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: name}},
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
	})
	return name
}
