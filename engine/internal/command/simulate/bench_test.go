package simulate

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/disruption"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

func spreadOverZones(pod *corev1.Pod) {
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: maps.Clone(pod.Labels)},
	}}
}

func apartByHost(pod *corev1.Pod) {
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
		TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: maps.Clone(pod.Labels)},
	}}}}
}

// services fills a fleet on the real catalog, as the planner would, with everyday Deployments of at most so many vCPUs a node.
func services(t testing.TB, random *rand.Rand, pods int, maxCPU string) *fixture {
	f := newFixture(t)
	f.catalog = catalog.Embedded()
	f.patience("")
	f.editPool("p", func(p *v1alpha1.NodePoolSpec) {
		p.Template.Spec.Requirements = append(p.Template.Spec.Requirements,
			in(corev1.LabelArchStable, "amd64"), in(v1alpha1.LabelInstancePrefix+"category", "c", "m", "r"),
			in(corev1.LabelTopologyZone, "us-east-1a", "us-east-1b", "us-east-1c"),
			v1alpha1.Requirement{Key: v1alpha1.LabelInstancePrefix + "generation", Operator: "Gt", Values: []string{"2"}},
			v1alpha1.Requirement{Key: v1alpha1.LabelInstancePrefix + "cpu", Operator: "Lte", Values: []string{maxCPU}})
	})
	f.setDaemonSet(&appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "agents"}, Spec: appsv1.DaemonSetSpec{Template: template("agents", "250m")},
	})
	pick := func(values ...int) int { return values[random.IntN(len(values))] }
	var all []*pod
	for len(all) < pods {
		count := min(pods-len(all), 300, int(2*math.Pow(1-random.Float64(), -1/0.8)))
		cpu := pick(100, 100, 100, 100, 250, 250, 250, 250, 250, 500, 500, 500, 500, 1000, 1000, 1000, 1000, 2000, 2000, pick(4000, 4000, 8000))
		memory := resource.MustParse(fmt.Sprint(cpu*pick(1, 1, 2, 2, 2, 4, 4, 4, 8), "Mi"))
		edits := []func(*corev1.Pod){func(pod *corev1.Pod) { pod.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = memory }}
		switch kind := random.IntN(10); {
		case kind == 0:
			count, edits = min(count, 6), append(edits, apartByHost)
		case kind <= 3:
			edits = append(edits, spreadOverZones)
		}
		all = append(all, f.pods(fmt.Sprint("svc", len(all)), count, fmt.Sprint(cpu, "m"), edits...)...)
	}
	byName := map[string]*pod{}
	for _, p := range all {
		byName[p.name] = p
	}
	for _, node := range f.freshPlan(all).Nodes {
		m := f.addOffering(node.Offering)
		for _, planned := range node.Pods {
			f.place(byName[planned.Name], m)
		}
	}
	f.reconcileKubernetes()
	return f
}

func (f *fixture) freshPlan(pods []*pod) planner.Plan {
	snapshot := scheduling.Snapshot{Pools: []*scheduling.Pool{f.pool("p").Offers.Pool}, DaemonSets: f.objects.DaemonSets}
	return planner.Prepare(snapshot).Plan(planner.Request{Pods: named(pods)})
}

// loseHalf ends each pod with an even chance, and returns the rest.
func (f *fixture) loseHalf(random *rand.Rand) (rest []*pod) {
	for _, w := range f.workloads {
		if w.Kind != "Deployment" {
			continue
		}
		for _, p := range slices.Clone(w.pods) {
			if random.IntN(2) == 0 {
				f.removePod(p)
			}
		}
		f.scale(w, len(w.pods))
		rest = append(rest, w.pods...)
	}
	return rest
}

// settle runs until an hour passes without a launch or an eviction, and returns how long the work took. A small saving
// may take most of that hour to pay for its evictions.
func (f *fixture) settle(each ...func()) time.Duration {
	start, last := f.now, f.now
	for moves := 0; f.now.Sub(last) < time.Hour; {
		f.want(f.now.Sub(start) < 24*time.Hour, "the fleet never comes to rest")
		f.run(time.Minute, each...)
		if len(f.evicted)+len(f.launches()) != moves {
			moves, last = len(f.evicted)+len(f.launches()), f.now
		}
	}
	return last.Sub(start)
}

func TestRandomFleetsComeToRestWithinBudgetAndCheaper(t *testing.T) {
	for seed := range uint64(3) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := services(t, random, 160, "16")
		f.budget("3")
		rest, before := f.loseHalf(random), f.price()
		f.settle(f.atMost(3))
		fresh := f.freshPlan(rest).Price
		f.want(len(f.unbound) == 0 && f.price() < before && f.price() < 1.1*fresh, "seed %d went from %.2f to %.2f; a fresh plan costs %.2f", seed, before, f.price(), fresh)
	}
}

// BenchmarkSettle consolidates 2,000 pods' nodes after half the pods have ended, with a model of kube-scheduler.
func BenchmarkSettle(b *testing.B) {
	for seed, maxCPU := range []string{"1000", "32", "16"} {
		b.Run("cpu"+maxCPU, func(b *testing.B) {
			for b.Loop() {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				f := services(b, random, 2000, maxCPU)
				nodes, before := len(f.machines), f.price()
				rest := f.loseHalf(random)
				took := f.settle()
				fresh := f.freshPlan(rest).Price
				for unit, value := range map[string]float64{
					"nodes-before": float64(nodes), "nodes-after": float64(len(f.machines)), "before/fresh": before / fresh, "after/fresh": f.price() / fresh,
					"evictions/pod": float64(len(f.evicted)) / float64(len(rest)), "abandoned": float64(f.history.movesAbandoned), "minutes": took.Minutes(),
				} {
					b.ReportMetric(value, unit)
				}
			}
		})
	}
}

// BenchmarkPass times a round that searches 1,000 half-empty nodes or more, from building the fleet to the moves that it decides on.
func BenchmarkPass(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 0))
	f := services(b, random, 20000, "16")
	rest := f.loseHalf(random)
	f.want(len(f.machines) >= 1000, "there are only %d nodes", len(f.machines))
	memory := &disruption.Memory{}
	disruption.Observe(f.fleet(), f.disruption, memory, f.pacer)
	f.now = f.now.Add(24 * time.Hour)
	moves := 0
	for b.Loop() {
		w := disruption.Observe(f.fleet(), f.disruption, memory, f.pacer)
		f.want(len(w.ForcedRemovals()) == 0, "a node is broken")
		moves = len(disruption.Decide(w).Moves)
	}
	f.want(moves > 1, "the search found nothing")
	b.ReportMetric(float64(len(f.machines)), "nodes")
	b.ReportMetric(float64(len(rest)), "pods")
	b.ReportMetric(float64(moves), "moves")
}
