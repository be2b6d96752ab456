package kube

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/podspec"
	"tutti.dev/tutti/internal/secret"
	"tutti.dev/tutti/internal/stage"
	"tutti.dev/tutti/internal/target"
)

func (s *Submission) secretName() string { return s.name + "-environment" }

// takeCredentials picks from this environment what the run will need, and nothing else.
func (s *Submission) takeCredentials(ctx context.Context) error {
	if token := stage.HubFromEnv().Token; token != "" {
		s.secrets["HF_TOKEN"] = token
	}
	var names []string
	if r := s.spec.Recipe; r != nil {
		names = r.Tracking.Secrets()
	}
	if s.spec.Errand != nil {
		names = s.spec.Errand.Secrets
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
		maps.Copy(s.secrets, s.lasting(ctx, credentials).Env())
		return nil
	}
	// A storage-config with one entry needs no key named.
	var stored corev1.Secret
	if err := s.target.Cluster.Get(ctx, s.target.Cluster.Key(name), &stored); err == nil && key == "" && len(stored.Data) == 1 {
		s.placement.S3Secret = name + "/" + slices.Collect(maps.Keys(stored.Data))[0]
	}
	return nil
}

// lasting leaves session keys out where the pods have a role of their own, since such keys expire within hours.
func (s *Submission) lasting(ctx context.Context, keys stage.Credentials) stage.Credentials {
	if keys.SessionToken == "" {
		return keys
	}
	var account corev1.ServiceAccount
	if name := s.placement.ServiceAccount; s.online && name != "" {
		// checkReferences reports an account that is missing.
		_ = s.target.Cluster.Get(ctx, s.target.Cluster.Key(name), &account)
	}
	if account.Annotations["eks.amazonaws.com/role-arn"] == "" {
		s.notice("your S3 keys are a session's, and the pods cannot renew them, so a long run may fail to upload its model; " +
			"name lasting keys with tutti.s3_secret, or an account that has a role with tutti.service_account")
		return keys
	}
	s.notice("the pods reach S3 with the role of the account " + account.Name + ", and not with your session's keys")
	keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken = "", "", ""
	return keys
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
