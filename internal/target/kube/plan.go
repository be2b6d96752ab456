package kube

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/host/secret"
	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/cluster"
	"tutti.dev/tutti/internal/k8s/fabric"
	"tutti.dev/tutti/internal/k8s/kubejob"
	"tutti.dev/tutti/internal/k8s/netpolicy"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/internal/record/run"
	"tutti.dev/tutti/internal/storage/outbound"
	"tutti.dev/tutti/internal/storage/remote"
	"tutti.dev/tutti/internal/target"
	"tutti.dev/tutti/internal/target/kube/workload"
	"tutti.dev/tutti/internal/target/spec"
)

// dryRunTimeout bounds a dry run's first request to the cluster.
const dryRunTimeout = 5 * time.Second

// Submission has all the objects to create for a run.
type Submission struct {
	kubejob.Bundle
	Notices []string

	target    *Target
	stores    *remote.Stores
	spec      spec.Spec
	placement *recipe.Placement
	name      string
	kind      workload.Kind
	// plain is the job of which the Bundle is made, unless the user wrote that.
	plain *job.Job
	// online is false for a dry run without a cluster.
	online, openShift bool
	isolation         netpolicy.Isolation

	storage storage
	mounts  map[string]string
	uploads []upload
	fetch   []job.Transfer
	upload  *job.Transfer
	secrets map[string]string
	secret  *corev1.Secret
	// sent lists what leaves this machine. hubUse says why the user's own code may need the Hub's token.
	sent   outbound.List
	hubUse string
	// parts are the run's objects other than its job and ConfigMaps. The prepare Job is not among them.
	parts   []client.Object
	prepare client.Object
	built   *workload.Built
	notes   map[string]string
}

// Plan implements target.Target.
func (t *Target) Plan(ctx context.Context, stores *remote.Stores, what spec.Spec) (*target.Plan, error) {
	s := &Submission{
		Notices:   what.Notices,
		target:    t,
		stores:    stores,
		spec:      what,
		placement: &what.Placement,
		online:    t.Cluster != nil,
		mounts:    map[string]string{},
		secrets:   map[string]string{},
		notes:     map[string]string{annotationFormat: format},
	}
	steps := []func(context.Context) error{s.chooseName, s.chooseKind, s.chooseImage, s.chooseStorage, s.buildJob,
		s.findIsolation, s.configureSampler, s.configureAgent}
	if what.Manifests != nil {
		steps = []func(context.Context) error{s.chooseName, s.chooseKind, s.takeManifests, s.findIsolation}
	}
	steps = append(steps,
		s.place, s.addNetworkPolicy, s.attachNetworks, s.checkReferences, s.checkQueue, s.addPrepareJob, s.addSampler,
		s.finish)
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return &target.Plan{
		Name:      s.name,
		Bundle:    &s.Bundle,
		Placement: *s.placement,
		Notices:   append(s.Notices, s.sent.Notices()...),
		Print:     func() (target.Printout, error) { return target.Manifests(s.printable()), nil },
		Submit:    s.Submit,
	}, nil
}

func (s *Submission) notice(message string) { s.Notices = append(s.Notices, message) }

func (s *Submission) goOffline(why error) {
	s.online = false
	s.notice("the manifests are made without a look at the cluster: " + why.Error())
}

func (s *Submission) chooseName(ctx context.Context) error {
	var names []string
	if s.online {
		look, cancel := ctx, func() {}
		if s.spec.DryRun {
			look, cancel = context.WithTimeout(ctx, dryRunTimeout)
		}
		defer cancel()
		var err error
		names, err = s.target.jobNames(look)
		if err != nil && !s.spec.DryRun {
			return err
		}
		if err != nil {
			s.goOffline(err)
		}
	}
	s.openShift = s.online && cluster.IsOpenShift(s.target.Cluster)
	taken := func(name string) bool {
		if !s.online || slices.Contains(names, name) {
			return s.online
		}
		left, _ := s.target.parts(ctx, name)
		return len(left) > 0
	}
	if s.name = s.spec.Name; s.name == "" {
		s.name = run.Unused(s.spec.Stem, func(name string) bool { return s.spec.Taken(name) || taken(name) })
	} else if !s.spec.DryRun && taken(s.name) {
		return s.nameInUse()
	}
	return nil
}

func (s *Submission) nameInUse() error {
	return target.UsageErrorf(
		"%w %s in the namespace %s; choose another name, or remove it with `tutti delete %[2]s --on %[4]s`",
		run.ErrExists, s.name, s.target.namespace(), s.target.name())
}

func (s *Submission) takeManifests(context.Context) error {
	m := s.spec.Manifests
	if own := m.Job.Namespace; s.online && own != "" && own != s.target.namespace() {
		return target.UsageErrorf("the job names the namespace %s, and you are in %s; add -n %[1]s",
			own, s.target.namespace())
	}
	s.secrets = m.LiftSecrets(s.secretName())
	s.listSecrets(s.secrets, "the manifest spells them out")
	s.Bundle = m.Bundle
	for claim, at := range s.placement.Volumes {
		s.mounts[claim] = at
	}
	return nil
}

func (s *Submission) buildJob(ctx context.Context) (err error) {
	if auxiliary := s.spec.Auxiliary; auxiliary != nil {
		s.plain, err = auxiliary.Job(ctx, s.name, *s.placement, spec.Layout{Upload: s.planUpload, Send: s.planCopy})
	} else if r := s.spec.Recipe; r == nil {
		s.sent.AddCode(s.spec.Code)
		s.hubUse = s.spec.Code.HubUse
		s.plain, err = s.scriptJob(ctx)
	} else if err = s.placeRecipe(ctx, r); err == nil {
		r.Placement = *s.placement
		s.plain, err = job.FromRecipe(s.name, r)
	}
	return target.AsUsageError(err)
}

// configureAgent tells the agent what to install, fetch and upload, and makes its pods, with a home and credentials.
func (s *Submission) configureAgent(ctx context.Context) error {
	if err := s.takeCredentials(ctx); err != nil {
		return err
	}
	if err := s.keepPlacement(); err != nil {
		return err
	}
	digest := &corev1.ConfigMap{ObjectMeta: s.meta(partStatus)}
	digest.Labels[labelPart] = partStatus
	s.parts = append(s.parts, digest)
	account, mayReport := s.grant(ctx, "agent", mayPatch("", "configmaps", digest.Name))
	if !mayReport {
		s.notes[annotationDigestOnClaim] = "true"
	}
	err := s.plain.EditAgent(func(a *job.Agent) {
		a.Root = s.storage.root
		a.SetRequirements(s.spec.Recipe, *s.placement, job.UsesS3(s.fetch, s.upload))
		a.Fetch, a.Upload = s.fetch, s.upload
		a.ReportTo, a.DigestOnClaim = digest.Name, !mayReport
	})
	s.Bundle = *kubejob.From(s.plain)
	// A later run of the same name must not take this one's state for its own.
	s.setRunPodDefaults(s.storage.root + "/runs/" + s.name + "-" + rand.String(5))
	for _, template := range workload.Templates(s.Job) {
		template.Spec.ServiceAccountName = account
	}
	return err
}

// keepPlacement gives an auxiliary job the claims of a recipe's job, and the Secret that may have its package index.
func (s *Submission) keepPlacement() error {
	if s.plain.Kind != job.KindRecipe {
		return nil
	}
	kept := *s.placement
	kept.Volumes, kept.StorageClaim = s.mounts, s.storage.claim
	if secret.InURL(kept.PackageIndex) {
		kept.Secrets = append(slices.Clip(kept.Secrets), s.secretName())
	}
	return s.plain.KeepPlacement(kept)
}

func (s *Submission) attachNetworks(ctx context.Context) error {
	if len(s.placement.Networks) == 0 {
		return nil
	} else if !s.online {
		return target.UsageErrorf(
			"network: the attachment says which resource to ask for, so this needs the cluster, even for --dry-run")
	}
	if err := fabric.Attach(ctx, s.target.Cluster, s.target.namespace(), s.placement.Networks, s.Job); err != nil {
		return target.UsageError{Err: err}
	}
	return nil
}

func (s *Submission) meta(suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: s.name + "-" + suffix, Labels: map[string]string{labelRun: s.name}}
}

func (s *Submission) mark(object client.Object) {
	labels := map[string]string{}
	maps.Copy(labels, object.GetLabels())
	labels[labelRun] = s.name
	object.SetLabels(labels)
}

// finish builds the job, and marks the objects as this run's.
func (s *Submission) finish(ctx context.Context) error {
	s.notes[annotationKind] = s.Kind
	for name, value := range s.notes {
		metav1.SetMetaDataAnnotation(&s.Job.ObjectMeta, name, value)
	}
	s.mark(s.Job)
	for i := range s.ConfigMaps {
		s.mark(&s.ConfigMaps[i])
	}
	// A self-test has a plain Job instead.
	if s.kind != nil {
		built, err := s.build(ctx, s.Job)
		if err != nil {
			return err
		}
		for _, part := range slices.Concat(built.Needs, built.Parts) {
			s.mark(part)
			part.SetNamespace(cmp.Or(part.GetNamespace(), s.Job.Namespace))
		}
		s.built = built
		s.Notices = append(s.Notices, built.Notices...)
	}
	for _, object := range s.objects() {
		kind, err := kindOf(object)
		if err != nil {
			return err
		}
		object.GetObjectKind().SetGroupVersionKind(kind)
		if s.target.Cluster != nil {
			object.SetNamespace(cmp.Or(object.GetNamespace(), s.target.namespace()))
		}
	}
	if s.spec.DryRun {
		s.noticeWhatIsNotPrinted()
	}
	return nil
}
