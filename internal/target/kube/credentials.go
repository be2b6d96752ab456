package kube

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/stage"
	"tutti.dev/tutti/internal/target"
)

func (s *Submission) secretName() string { return s.name + "-environment" }

// takeCredentials picks from this environment what the run will need, and nothing else.
func (s *Submission) takeCredentials(ctx context.Context) error {
	s.takeHubToken(ctx)
	if auxiliary := s.spec.Auxiliary; auxiliary != nil {
		isHubToken := func(name string) bool { return name == outbound.HubToken }
		s.takeVariables(slices.DeleteFunc(slices.Clone(auxiliary.Secrets), isHubToken), "the evaluation needs it")
	} else if r := s.spec.Recipe; r != nil {
		s.takeVariables(r.Tracking.Secrets(), "a tracker logs in")
		s.takeVariables(r.Objective.Secrets(), "the teacher is asked with it")
	} else {
		s.takeVariables(s.spec.Tracking.Secrets(), "a tracker logs in")
	}
	if index := s.placement.PackageIndex; secret.InURL(index) {
		s.addSecrets(map[string]string{"PIP_INDEX_URL": index}, "it has the index's password")
	}
	name, key, _ := strings.Cut(s.placement.S3Secret, "/")
	if name == "" && !job.UsesS3(s.fetch, s.upload) || name != "" && !s.online {
		return nil
	}
	credentials, err := s.stores.Credentials(ctx, s.placement)
	if err != nil {
		return target.UsageError{Err: err}
	}
	if name == "" {
		s.addSecrets(s.withoutSessionKeys(ctx, credentials).Env(), "the run uses S3")
		return nil
	}
	// A storage-config with one entry needs no key named.
	var stored corev1.Secret
	if err := s.target.Cluster.Get(ctx, s.target.Cluster.Key(name), &stored); err == nil && key == "" &&
		len(stored.Data) == 1 {
		s.placement.S3Secret = name + "/" + slices.Collect(maps.Keys(stored.Data))[0]
	}
	return nil
}

func (s *Submission) addSecrets(values map[string]string, why string) {
	maps.Copy(s.secrets, values)
	s.listSecrets(values, why)
}

func (s *Submission) listSecrets(values map[string]string, why string) {
	if names := slices.Sorted(maps.Keys(values)); len(names) > 0 {
		s.sent.Add("%s, in the Secret %s, since %s", strings.Join(names, ", "), s.secretName(), why)
	}
}

func (s *Submission) takeVariables(names []string, why string) {
	values := map[string]string{}
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			values[name] = value
		}
	}
	s.addSecrets(values, why)
}

func (s *Submission) takeHubToken(ctx context.Context) {
	hub := stage.HubFromEnv()
	if hub.Token == "" {
		return
	}
	if why := s.whyHubToken(ctx, hub); why != "" {
		s.addSecrets(map[string]string{outbound.HubToken: hub.Token}, why)
	}
}

// whyHubToken returns "" if the pods do without this machine's token.
func (s *Submission) whyHubToken(ctx context.Context, hub stage.Hub) string {
	if asked := s.spec.HubToken; asked != nil && *asked {
		return "--hub-token asks for it"
	} else if asked != nil || s.podsHave(ctx, outbound.HubToken) {
		return ""
	}
	var repositories []outbound.Repository
	why := s.hubUse
	if auxiliary := s.spec.Auxiliary; auxiliary != nil {
		for _, own := range auxiliary.Runs {
			repositories = append(repositories, outbound.Repositories(own.Recipe)...)
		}
		if slices.Contains(auxiliary.Secrets, outbound.HubToken) {
			why = "a benchmark's data may be gated"
		}
	} else if r := s.spec.Recipe; r != nil {
		repositories, why = outbound.Repositories(r), cmp.Or(outbound.WhyTokenAnyway(r), why)
	}
	if why != "" {
		return why
	}
	// The Hub that matters is the one that the pods will ask.
	hub.Endpoint = strings.TrimRight(cmp.Or(s.placement.Env["HF_ENDPOINT"], hub.Endpoint), "/")
	return outbound.WhyToken(ctx, hub, repositories)
}

// podsHave reports whether one of the user's own Secrets gives the pods a variable.
func (s *Submission) podsHave(ctx context.Context, variable string) bool {
	return s.online && slices.ContainsFunc(s.placement.Secrets, func(name string) bool {
		var stored corev1.Secret
		return s.target.Cluster.Get(ctx, s.target.Cluster.Key(name), &stored) == nil && len(stored.Data[variable]) > 0
	})
}

// withoutSessionKeys leaves session keys out where the pods have a role of their own, since such keys expire within
// hours.
func (s *Submission) withoutSessionKeys(ctx context.Context, keys stage.Credentials) stage.Credentials {
	if keys.SessionToken == "" {
		return keys
	}
	var account corev1.ServiceAccount
	if name := s.placement.ServiceAccount; s.online && name != "" {
		// checkReferences reports an account that is missing.
		_ = s.target.Cluster.Get(ctx, s.target.Cluster.Key(name), &account)
	}
	if account.Annotations["eks.amazonaws.com/role-arn"] == "" {
		s.notice("your S3 keys are a session's, " +
			"and the pods cannot renew them, so a long run may fail to upload its model; " +
			"name lasting keys with tutti.s3_secret, or an account that has a role with tutti.service_account")
		return keys
	}
	s.notice("the pods reach S3 with the role of the account " + account.Name + ", and not with your session's keys")
	keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken = "", "", ""
	return keys
}

func fromSecret(name string, optional bool) corev1.EnvFromSource {
	source := corev1.EnvFromSource{
		SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
	}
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
		podspec.SetDefaultEnv(c, "PIP_INDEX_URL", index)
	}
	if name, key, hasKey := strings.Cut(s.placement.S3Secret, "/"); hasKey {
		podspec.SetDefaultEnvFrom(c, "STORAGE_CONFIG", corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: key,
		}})
	} else if name != "" {
		c.EnvFrom = append(c.EnvFrom, fromSecret(name, false))
	}
}
