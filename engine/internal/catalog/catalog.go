// Package catalog describes instance types, where they are offered, and their prices.
package catalog

import corev1 "k8s.io/api/core/v1"

// Catalog is the format of --catalog files. It is shared once built: replace it, never edit it.
type Catalog struct {
	Region        string          `json:"region"`
	PricesAsOf    string          `json:"pricesAsOf,omitempty"`
	InstanceTypes []*InstanceType `json:"instanceTypes"`
	// ZoneIDs maps zone names to IDs, where they are known.
	ZoneIDs map[string]string `json:"zoneIDs,omitempty"`
	// Notes tell the user where figures are borrowed or assumed.
	Notes []string `json:"notes,omitempty"`
}

// InstanceType is one EC2 instance type.
type InstanceType struct {
	Name                 string  `json:"name"`
	Arch                 string  `json:"arch"`
	VCPU                 int64   `json:"vcpu"`
	MemoryMiB            int64   `json:"memoryMiB"`
	ENIs                 int64   `json:"enis"`
	IPv4PerENI           int64   `json:"ipv4PerEni"`
	CPUManufacturer      string  `json:"cpuManufacturer,omitempty"`
	Hypervisor           string  `json:"hypervisor,omitempty"`
	EBSAttachments       int64   `json:"ebsAttachments,omitempty"`
	EBSAttachmentsShared bool    `json:"ebsAttachmentsShared,omitempty"`
	LocalNVMeGB          int64   `json:"localNvmeGB,omitempty"`
	BareMetal            bool    `json:"bareMetal,omitempty"`
	Burstable            bool    `json:"burstable,omitempty"`
	GPU                  *Device `json:"gpu,omitempty"`
	Accelerator          *Device `json:"accelerator,omitempty"`

	// EC2 reports the following, but the embedded table lacks them.
	NetworkMbps         int64 `json:"networkMbps,omitempty"`
	EBSMbps             int64 `json:"ebsMbps,omitempty"`
	ClockMHz            int64 `json:"clockMHz,omitempty"`
	EncryptionInTransit *bool `json:"encryptionInTransit,omitempty"`

	// Allocatable, when present, replaces the estimate.
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	Zones       []string            `json:"zones"`
	// Prices are per hour, by capacity type. A type is offered only in the capacity types that have one.
	Prices map[string]float64 `json:"prices"`
	// SpotPrices, by zone, refine Prices["spot"]. When present, spot is offered in these zones only.
	SpotPrices map[string]float64 `json:"spotPrices,omitempty"`
}

// Device is a GPU or an accelerator.
type Device struct {
	Manufacturer string `json:"manufacturer"`
	Name         string `json:"name"`
	Count        int64  `json:"count"`
	// MemoryMiB is that of one device.
	MemoryMiB int64 `json:"memoryMiB,omitempty"`
	// Cores is the number of Neuron cores of one device.
	Cores int64 `json:"cores,omitempty"`
}
