package kube

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// PDBs predicts the Eviction API's answers from a cluster's PodDisruptionBudgets. The zero value allows everything.
type PDBs struct {
	// byLabel files each PDB under one label that its pods must have, so that a pod is not compared with every PDB.
	// One with no matchLabels is filed under its namespace alone.
	byLabel func() map[namespacedLabel][]selecting
}

type namespacedLabel struct{ namespace, key, value string }

type selecting struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
}

// IndexPDBs indexes PodDisruptionBudgets. The work is left until the first question.
func IndexPDBs(list []*policyv1.PodDisruptionBudget) PDBs {
	return PDBs{sync.OnceValue(func() map[namespacedLabel][]selecting {
		index := map[namespacedLabel][]selecting{}
		for _, pdb := range list {
			// The API server, too, takes a selector that does not parse as matching nothing.
			selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
			if err != nil || pdb.Spec.Selector == nil {
				continue
			}
			// Of its labels, it takes the one that has the fewest PDBs so far.
			place := namespacedLabel{namespace: pdb.Namespace}
			for key, value := range pdb.Spec.Selector.MatchLabels {
				if label := (namespacedLabel{pdb.Namespace, key, value}); place.key == "" || len(index[label]) < len(index[place]) {
					place = label
				}
			}
			index[place] = append(index[place], selecting{pdb, selector})
		}
		return index
	})}
}

// selecting returns the PDBs that select a pod, in order of name.
func (p PDBs) selecting(pod *corev1.Pod) (found []*policyv1.PodDisruptionBudget) {
	if p.byLabel == nil {
		return nil
	}
	index := p.byLabel()
	look := func(key, value string) {
		for _, candidate := range index[namespacedLabel{pod.Namespace, key, value}] {
			if candidate.selector.Matches(labels.Set(pod.Labels)) {
				found = append(found, candidate.PodDisruptionBudget)
			}
		}
	}
	look("", "")
	for key, value := range pod.Labels {
		look(key, value)
	}
	slices.SortFunc(found, func(a, b *policyv1.PodDisruptionBudget) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// Refusal returns the PDB, as namespace/name, that forbids evicting a pod just now, and why. Both are "" when none does.
func (p PDBs) Refusal(pod *corev1.Pod) (pdb, why string) {
	if !Movable(pod) || pod.Status.Phase == corev1.PodPending {
		return "", ""
	}
	found := p.selecting(pod)
	if len(found) == 0 || len(found) == 1 && allows(found[0], pod) {
		return "", ""
	}
	pdb = pod.Namespace + "/" + found[0].Name
	if len(found) > 1 {
		return pdb, fmt.Sprintf("pod %s matches the PodDisruptionBudgets %s and %s, and Kubernetes evicts no pod that has two; narrow one selector",
			PodName(pod), found[0].Name, found[1].Name)
	}
	return pdb, fmt.Sprintf("PodDisruptionBudget %s allows 0 disruptions, so pod %s cannot be evicted", pdb, PodName(pod))
}

func allows(pdb *policyv1.PodDisruptionBudget, pod *corev1.Pod) bool {
	status := pdb.Status
	if !Ready(pod) {
		always := ptr.Deref(pdb.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
		if always || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy {
			return true
		}
	}
	return status.ObservedGeneration >= pdb.Generation && status.DisruptionsAllowed > 0
}

// grantLasts is how long an eviction's share of a PDB can be relied on. Kubernetes takes it back after two minutes, and
// may then give it to another pod. The rest is a margin for slow requests and for clocks that differ.
const grantLasts = 100 * time.Second

// EvictionGranted reports whether a PDB has already given a pod its share, and still holds without that pod.
//
// The API server takes the share first and deletes the pod afterwards. If the request is cut off in between, the pod
// runs on, and the PDB may refuse every eviction for two minutes, this pod's included.
func EvictionGranted(pdb *policyv1.PodDisruptionBudget, pod *corev1.Pod, now time.Time) bool {
	granted, listed := pdb.Status.DisruptedPods[pod.Name]
	// A StatefulSet's successor has the name of the pod that was evicted.
	samePod := listed && pod.CreationTimestamp.Before(&granted)
	holds := pdb.Status.ObservedGeneration >= pdb.Generation && pdb.Status.CurrentHealthy >= pdb.Status.DesiredHealthy
	return samePod && holds && now.Sub(granted.Time) < grantLasts
}
