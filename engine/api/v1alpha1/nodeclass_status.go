package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// NodeClassStatus is what a class's selectors resolve to. Launch and drift both read it, so they cannot disagree.
// A lookup that fails leaves the last good result in place.
type NodeClassStatus struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions      []metav1.Condition `json:"conditions,omitempty"`
	Subnets         []Subnet           `json:"subnets,omitempty"`
	SecurityGroups  []SecurityGroup    `json:"securityGroups,omitempty"`
	AMIs            []AMI              `json:"amis,omitempty"`
	InstanceProfile string             `json:"instanceProfile,omitempty"`
	// Warnings are what the plugins said, such as where Purlin's value overrides the user data's.
	Warnings []string `json:"warnings,omitempty"`
}

// Subnet is a subnet that a class selects.
type Subnet struct {
	ID     string `json:"id"`
	Zone   string `json:"zone"`
	ZoneID string `json:"zoneID,omitempty"`
}

// SecurityGroup is a security group that a class selects.
type SecurityGroup struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
}

// AMI is an image that a class selects.
type AMI struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Arch is amd64 or arm64.
	Arch string `json:"arch"`
	// Accelerators lists what the image serves: "none", "nvidia", "neuron". Empty means every type of its architecture.
	Accelerators []string `json:"accelerators,omitempty"`
}

// ImageFor returns the first image that suits an architecture and an accelerator ("", "nvidia" or "neuron").
func (s *NodeClassStatus) ImageFor(arch, accelerator string) (AMI, bool) {
	if accelerator == "" {
		accelerator = "none"
	}
	for _, image := range s.AMIs {
		if image.Arch == arch && (len(image.Accelerators) == 0 || slices.Contains(image.Accelerators, accelerator)) {
			return image, true
		}
	}
	return AMI{}, false
}
