package offline

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"purlin.dev/purlin/engine/internal/manifest"
)

const (
	ebsDriver = "ebs.csi.aws.com"
	// assumedClass cannot be a real StorageClass's name.
	assumedClass = "(default)"
)

// volumes completes the input's storage. Manifests seldom hold all that a cluster would, and a pod whose claim or class
// is missing would never be scheduled, so what is missing is taken to be a new EBS volume in whichever zone suits.
type volumes struct {
	claims  []*corev1.PersistentVolumeClaim
	volumes []*corev1.PersistentVolume
	classes []*storagev1.StorageClass

	claimNames   map[string]bool
	defaultClass string
	// assumed names what was missing.
	assumed []string
}

func newVolumes(input *manifest.Input) *volumes {
	v := &volumes{volumes: manifest.All[*corev1.PersistentVolume](input), classes: manifest.All[*storagev1.StorageClass](input),
		claimNames: map[string]bool{}, defaultClass: assumedClass}
	for _, class := range v.classes {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" {
			v.defaultClass = class.Name
		}
	}
	known := map[string]bool{}
	for _, volume := range v.volumes {
		known[volume.Name] = true
	}
	for _, claim := range manifest.All[*corev1.PersistentVolumeClaim](input) {
		if name := claim.Spec.VolumeName; name != "" && !known[name] {
			v.assumed = append(v.assumed, "PersistentVolume "+name)
			claim.Spec.VolumeName, claim.Status, claim.Annotations = "", corev1.PersistentVolumeClaimStatus{}, nil
		}
		v.addClaim(claim)
	}
	return v
}

func (v *volumes) addClaim(claim *corev1.PersistentVolumeClaim) {
	if claim.Spec.VolumeName == "" {
		v.provideClass(&claim.Spec)
	}
	v.claims, v.claimNames[qualified(claim)] = append(v.claims, claim), true
}

func (v *volumes) provideClass(spec *corev1.PersistentVolumeClaimSpec) {
	if spec.StorageClassName == nil {
		spec.StorageClassName = &v.defaultClass
	}
	if name := *spec.StorageClassName; name != "" && named(v.classes, name) == nil {
		class := &storagev1.StorageClass{Provisioner: ebsDriver, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
		class.Name = name
		v.classes, v.assumed = append(v.classes, class), append(v.assumed, "StorageClass "+name)
	}
}

// provideFor supplies the claims and classes that a pod names.
func (v *volumes) provideFor(pod *corev1.Pod) {
	for _, volume := range pod.Spec.Volumes {
		if volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil {
			v.provideClass(&volume.Ephemeral.VolumeClaimTemplate.Spec)
		}
		if source := volume.PersistentVolumeClaim; source != nil && !v.claimNames[pod.Namespace+"/"+source.ClaimName] {
			claim := &corev1.PersistentVolumeClaim{}
			claim.Namespace, claim.Name = pod.Namespace, source.ClaimName
			v.assumed = append(v.assumed, "PersistentVolumeClaim "+qualified(claim))
			v.addClaim(claim)
		}
	}
}

// withClaims returns one replica of a StatefulSet, with its own claims.
func (v *volumes) withClaims(shared *corev1.Pod, set *appsv1.StatefulSet, ordinal int) *corev1.Pod {
	pod := *shared
	pod.Name = fmt.Sprintf("%s-%d", set.Name, ordinal)
	pod.Spec.Volumes = slices.Clip(pod.Spec.Volumes)
	for _, template := range set.Spec.VolumeClaimTemplates {
		name := template.Name + "-" + pod.Name
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: template.Name,
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
		if !v.claimNames[set.Namespace+"/"+name] {
			claim := &corev1.PersistentVolumeClaim{Spec: template.Spec}
			claim.Namespace, claim.Name = set.Namespace, name
			v.addClaim(claim)
		}
	}
	return &pod
}
