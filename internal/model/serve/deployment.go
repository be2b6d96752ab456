package serve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"tutti.dev/tutti/internal/job"
	"tutti.dev/tutti/internal/k8s/podspec"
	"tutti.dev/tutti/internal/model/modelcar"
	"tutti.dev/tutti/internal/recipe"
	"tutti.dev/tutti/trainer"
)

const (
	// unpackedFolder has the copies of modelcars.
	unpackedFolder = "/mnt/modelcars"
	// codeFolder has a folder for each part of the trainer.
	codeFolder = "/opt/tutti"
)

var portNumber = intstr.FromInt32(podPort)

func (s *Server) inPod() Options {
	options := s.Options
	options.Host, options.Port = "0.0.0.0", podPort
	return options
}

// deploymentObjects run the process that `tutti serve` runs here, under the agent that installs what the image lacks.
func (s *Server) deploymentObjects() ([]client.Object, error) {
	given, fetch := map[string]string{}, map[string]string{}
	var images []string
	for name, uri := range s.sources() {
		if job.IsBucket(uri) {
			given[uri] = path.Join(podspec.Home, name)
			fetch[given[uri]] = uri
		} else if modelcar.IsURI(uri) {
			given[uri] = path.Join(unpackedFolder, name)
			images = append(images, uri)
		}
	}
	b, m := s.pod(given)
	b.unpack(slices.Sorted(slices.Values(images)))
	request := NewRequest(m, s.inPod())
	request.Fetch = fetch
	agent := map[string]any{
		"format": 1, "root": b.locate(cmp.Or(s.Root, podspec.Home)), "requirements": s.requirements(len(fetch) > 0),
		"exec": []string{"serve", filesFolder + "/request.json"},
	}
	if s.Engine != VLLM {
		agent["constraints"] = trainer.Own.Constraints + trainer.ServeConstraints
	}
	parts, err := trainer.ServingParts()
	if err != nil {
		return nil, err
	}
	files := s.files(map[string]string{"request.json": indented(request), "agent.json": indented(agent)}, nil)
	if err := s.addS3Authority(b, files); err != nil {
		return nil, err
	}
	configMaps := append(s.mountCode(b, parts), files)
	c := b.container()
	c.Name, c.Command = "server", []string{"python3", path.Join(codeFolder, parts[0].Folder, trainer.ArchiveName),
		"agent", filesFolder + "/agent.json"}
	s.reserveGPUs(c)
	b.AutomountServiceAccountToken = new(false)
	labels := s.meta().Labels
	return append(configMaps,
		&appsv1.Deployment{
			TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
			ObjectMeta: s.meta(),
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				// The old pod may hold the only GPU.
				Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType},
				Template: corev1.PodTemplateSpec{
					ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: s.podAnnotations(configMaps, b.PodSpec)},
					Spec:       b.PodSpec,
				},
			},
		},
		&corev1.Service{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
			ObjectMeta: s.meta(),
			Spec: corev1.ServiceSpec{
				Selector: labels,
				Ports: []corev1.ServicePort{
					{Name: "http", Port: 80, TargetPort: portNumber, Protocol: corev1.ProtocolTCP},
				},
			},
		},
	), nil
}

// codeName names the ConfigMaps of the trainer's parts, from 0 up.
func codeName(model string, part int) string { return fmt.Sprint(objectName(model), "-code-", part) }

func (s *Server) mountCode(b *podBuilder, parts []trainer.Part) (configMaps []client.Object) {
	for i, part := range parts {
		code := s.files(nil, map[string][]byte{trainer.ArchiveName: part.Archive})
		code.Name = codeName(s.Model.Name, i)
		podspec.Mount(&b.PodSpec, part.Folder, path.Join(codeFolder, part.Folder), podspec.ConfigMap(code.Name))
		configMaps = append(configMaps, code)
	}
	return configMaps
}

// sources has the places that the server reads, by a name for their copies.
func (s *Server) sources() map[string]string {
	sources := map[string]string{"model": s.Model.Folder}
	if s.needsBase() {
		sources["base"] = s.Model.Base.Name
	}
	for _, other := range s.Model.Others {
		sources["adapter-"+other.Name] = other.Folder
	}
	return sources
}

// unpack has each modelcar copy its model into a volume first. Image volumes would spare that, and few clusters have
// them.
func (b *podBuilder) unpack(images []string) {
	if len(images) == 0 {
		return
	}
	const volume = "models"
	podspec.Mount(&b.PodSpec, volume, unpackedFolder, corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)})
	for i, uri := range images {
		b.InitContainers = append(b.InitContainers, corev1.Container{
			Name:            fmt.Sprint("modelcar-", i),
			Image:           strings.TrimPrefix(uri, modelcar.Scheme),
			Command:         []string{"cp", "-RL", modelcar.Folder + "/.", b.given[uri]},
			VolumeMounts:    []corev1.VolumeMount{{Name: volume, MountPath: unpackedFolder}},
			Resources:       *b.container().Resources.DeepCopy(),
			SecurityContext: b.container().SecurityContext,
		})
	}
}

func (s *Server) addS3Authority(b *podBuilder, files *corev1.ConfigMap) error {
	pem, err := s.S3.CA()
	if pem != nil {
		files.Data["s3-ca.pem"] = string(pem)
		podspec.SetDefaultEnv(b.container(), "AWS_CA_BUNDLE", filesFolder+"/s3-ca.pem")
	}
	return err
}

// requirements leaves out what only training imports. An image for vLLM must bring it.
func (s *Server) requirements(s3 bool) []string {
	needs := []string{}
	if s.Engine != VLLM {
		needs = trainer.ServerPackages(s.Model.Adapter != nil)
		if s.Model.Sees {
			needs = append(needs, recipe.ImagePackage)
		}
	}
	if s3 {
		needs = append(needs, "boto3")
	}
	return needs
}

func indented(value any) string {
	text, _ := json.MarshalIndent(value, "", "  ")
	return string(text) + "\n"
}
