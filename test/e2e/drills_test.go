package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

// spotBoot is how long a node of the pool "reclaimed" takes to join.
const spotBoot = 5 * time.Second

// TestDrills checks that Purlin harms no healthy workload, and that one fault does not stop the rest.
// Only the drill of an eviction that was cut off has a PodDisruptionBudget.
func TestDrills(t *testing.T) {
	t.Parallel()
	e := harness.New(t, harness.Options{ChartValues: "surge.enabled=true"})
	e.Kubelets.OnPod(func(pod *corev1.Pod, _ awssim.Instance) kubelet.Run {
		// A pod that is slow to become Ready shows a move that does not wait for it.
		run := kubelet.Run{ReadyDelay: time.Second}
		if pod.Labels["app"] == "ci" {
			run.Duration = time.Duration(3+int(pod.UID[0])%6) * time.Second
		}
		return run
	})
	e.Kubelets.OnBoot(func(instance awssim.Instance) kubelet.Boot {
		switch pool := instance.Tags[harness.PoolTag]; {
		case pool == "dark" && instance.Zone == darkZone(e):
			return kubelet.Boot{Delay: kubelet.Forever}
		case pool == "edited" && strings.Contains(string(instance.UserData), breaksTheBoot):
			return kubelet.Boot{Delay: kubelet.Forever}
		case pool == "reclaimed":
			return kubelet.Boot{Delay: spotBoot}
		}
		return kubelet.Boot{}
	})
	purlin := e.Purlin("--interruption-queue="+awssim.Queue, "--registration-timeout=30s", "--decisions-per-second=50")
	e.Create(harness.Class("default"))
	e.Together(map[string]func(*testing.T, *harness.Test){
		"services leave a node one replica at a time": servicesMoveAtTheirPace,
		"Jobs finish and their nodes then go":         jobsFinish,
		"pods wait for a reclaimed node's successor":  spotWarningIsUsed,
		"an eviction that was cut off is finished":    cutOffEvictionIsFinished,
		"a zone where no node joins stops no other":   darkZoneIsAvoided,
		"scale-up survives an edit that breaks boots": scaleUpFallsBack,
		"a new pool adopts orphaned nodes":            orphansAreAdopted,
	})

	// The drills above are about the defaults, so this one has a controller of its own.
	e.Must(purlin.Stop())
	e.Purlin("--surge")
	t.Run("a single replica moves with no downtime", func(t *testing.T) { singleReplicaSurges(t, e.For(t)) })
}

// startOversized creates a pool that consolidates, and one large node that is needed only while the returned
// Deployment exists.
func startOversized(e *harness.Test, name string) (filler *appsv1.Deployment, large awssim.Instance) {
	pool := harness.Pool(name, "default")
	pool.Spec.Disruption.ConsolidateAfter = "1s"
	filler = harness.InPool(name, harness.Deployment(name+"-filler", 1, "4500m", "1Gi"))
	e.Create(pool, filler)
	return filler, instanceUnder(e, e.Running(filler.Name, 1)[0])
}

func servicesMoveAtTheirPace(t *testing.T, e *harness.Test) {
	batch, large := startOversized(e, "paced")
	services := []string{"cart", "search", "login"}
	for _, name := range services {
		service := harness.InPool("paced", harness.Deployment(name, 3, "100m", "100Mi"))
		var apart []corev1.WeightedPodAffinityTerm
		for _, key := range []string{corev1.LabelHostname, corev1.LabelTopologyZone} {
			apart = append(apart, corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: key, LabelSelector: service.Spec.Selector}})
		}
		service.Spec.Template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: apart}}
		e.Create(service)
	}
	watches := map[string]func() harness.Availability{}
	for _, name := range services {
		e.Running(name, 3)
		watches[name] = e.WatchAvailability(name)
	}
	wantLaunched(t, e, "paced", "toy1.large")

	e.Delete(batch)
	awaitInstanceGone(e, large)
	for name, watch := range watches {
		e.Running(name, 3)
		if seen := watch(); seen.LeastReady != 2 || len(seen.Evictions) < 3 {
			t.Errorf("%s fell to %d Ready replicas in %d evictions, want 2 in at least 3", name, seen.LeastReady, len(seen.Evictions))
		}
	}
}

func jobsFinish(t *testing.T, e *harness.Test) {
	var jobs []*batchv1.Job
	submit := func(app string) {
		job := harness.Job(fmt.Sprint(app, "-", len(jobs)), app, "900m", "100Mi")
		job.Spec.Template.Spec.NodeSelector = map[string]string{v1alpha1.LabelNodePool: "jobs"}
		e.Create(job)
		jobs = append(jobs, job)
	}
	awaitSuccess := func(job *batchv1.Job) {
		e.Eventually(job.Name+" ends", func() error {
			e.Get(job)
			return harness.Want(job.Status.Succeeded+job.Status.Failed > 0, "it has not")
		})
		if job.Status.Failed > 0 {
			t.Fatalf("the Job %s failed", job.Name)
		}
	}

	// This Job runs until the test ends it, alone on a node of four times the price that it needs.
	filler, large := startOversized(e, "jobs")
	submit("training")
	training := e.Running("training", 1)[0]
	e.Delete(filler)
	awaitStay(e, "jobs", "Emptying")

	// Short Jobs of unequal lengths leave their nodes part empty, which invites consolidation.
	for range 3 {
		for range 12 {
			submit("ci")
		}
		awaitSuccess(jobs[len(jobs)-1])
	}
	if pod := e.Running("training", 1)[0]; pod.Spec.NodeName != large.PrivateDNSName {
		t.Fatalf("the long Job runs on %s", pod.Spec.NodeName)
	}
	e.Must(e.Client.Status().Patch(t.Context(), &training, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`))))
	for _, job := range jobs {
		awaitSuccess(job)
	}
	for _, instance := range e.Instances("jobs") {
		awaitInstanceGone(e, instance)
	}
}

func spotWarningIsUsed(t *testing.T, e *harness.Test) {
	// A Deployment's default strategy lets two of ten replicas be down.
	const replicas, leastReady = 10, 8
	warned := startApp(e, harness.Pool("reclaimed", "default", awssim.Spot), replicas)[:3]
	watch, warnedAt := e.WatchAvailability("reclaimed"), time.Now()
	for _, instance := range warned {
		e.Cloud.InterruptSpot(instance.ID, 2*time.Minute)
	}
	for _, instance := range warned {
		awaitInstanceGone(e, instance)
	}
	e.Running("reclaimed", replicas)

	seen := watch()
	if len(seen.Evictions) != len(warned) || seen.LeastReady < leastReady {
		t.Fatalf("%d pods were evicted, and at one time only %d were Ready", len(seen.Evictions), seen.LeastReady)
	}
	if after := seen.Evictions[0].Sub(warnedAt); after < spotBoot {
		t.Errorf("a pod was evicted %s after the warning, before any replacement could have joined", after)
	}
}

// cutOffEvictionIsFinished leaves a PDB as the API server does when a client dies in the middle of an eviction. The PDB
// then refuses every eviction for longer than a spot warning lasts.
func cutOffEvictionIsFinished(t *testing.T, e *harness.Test) {
	const app = "cut-off"
	pdb := harness.PDB(app, 1)
	e.Create(pdb)
	warned := startApp(e, harness.Pool(app, "default", awssim.Spot), 2)
	pod := e.Running(app, 2)[0]
	e.Eventually("the PDB gives a pod its only share", func() error {
		e.Get(pdb)
		if pdb.Status.DisruptionsAllowed != 1 {
			return fmt.Errorf("its status is %+v", pdb.Status)
		}
		pdb.Status.DisruptionsAllowed, pdb.Status.DisruptedPods = 0, map[string]metav1.Time{pod.Name: metav1.Now()}
		return e.Client.Status().Update(t.Context(), pdb)
	})
	watch := e.WatchAvailability(app)
	for _, instance := range warned {
		e.Cloud.InterruptSpot(instance.ID, 2*time.Minute)
	}
	for _, instance := range warned {
		awaitInstanceGone(e, instance)
	}
	e.Running(app, 2)
	if seen := watch(); len(seen.Evictions) != 2 || seen.LeastReady != 1 {
		t.Errorf("%d of 2 pods were evicted, and at one time only %d were Ready", len(seen.Evictions), seen.LeastReady)
	}
}

// darkZone is where no node of the pool "dark" joins. It is the zone that Purlin tried first, so it cannot be missed by luck.
func darkZone(e *harness.Test) string { return e.Instances("dark")[0].Zone }

func darkZoneIsAvoided(t *testing.T, e *harness.Test) {
	// Each pod fills a node.
	deploy := func(name string, replicas int, zone string) {
		app := harness.InPool("dark", harness.Deployment(name, replicas, "1800m", "1Gi"))
		if zone != "" {
			app.Spec.Template.Spec.NodeSelector[corev1.LabelTopologyZone] = zone
		}
		e.Create(app)
	}
	inDarkZone := func() []awssim.Instance {
		return slices.DeleteFunc(e.Instances("dark"), func(instance awssim.Instance) bool { return instance.Zone != darkZone(e) })
	}
	pool := harness.Pool("dark", "dark")
	pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, harness.In(corev1.LabelInstanceTypeStable, "toy1.small"))
	e.Create(harness.Class("dark"), pool)

	deploy("anywhere", 1, "")
	e.Running("anywhere", 1)
	if launched := e.Instances("dark"); len(launched) != 2 || launched[1].Zone == darkZone(e) {
		t.Fatalf("%d nodes were launched, want one in the dark zone and then one elsewhere", len(launched))
	}

	// The dark zone is now the pool's emptiest, and three replicas would ordinarily be spread over all three zones.
	deploy("pinned", 1, e.Instances("dark")[1].Zone)
	deploy("later", 3, "")
	e.Running("pinned", 1)
	e.Running("later", 3)
	if tried := inDarkZone(); len(tried) != 1 {
		t.Errorf("%d more nodes went to the dark zone", len(tried)-1)
	}
	awaitInstanceGone(e, inDarkZone()[0])
}

// breaksTheBoot is a command that keeps a node of the pool "edited" from joining.
const breaksTheBoot = "cut-the-network"

func awaitLastGood(e *harness.Test, class *v1alpha1.NodeClass) {
	e.Eventually("the class has last good settings", func() error {
		e.Get(class)
		return harness.Want(class.Status.LastGood != nil, "it has none")
	})
}

func scaleUpFallsBack(t *testing.T, e *harness.Test) {
	class, pool := harness.Class("edited"), harness.Pool("edited", "edited")
	class.Spec.UserData = "#!/bin/bash\necho first\n"
	e.Create(class)
	startApp(e, pool, 2)
	watch := e.WatchAvailability("edited")
	awaitLastGood(e, class)

	e.Update(class, func() { class.Spec.UserData = "#!/bin/bash\n" + breaksTheBoot + "\n" })
	e.Eventually("the class says that scale-up has fallen back", func() error {
		e.Get(class)
		return harness.Want(class.Status.LastGood.InUse != nil, "it does not")
	})
	e.Eventually("the pool warns of it", func() error {
		e.Get(pool)
		return harness.Want(len(pool.Status.Warnings) > 0 && strings.Contains(pool.Status.Warnings[0], "last image and user data"), "it has %q", pool.Status.Warnings)
	})
	e.Create(harness.InPool("edited", harness.Deployment("newcomers", 10, "700m", "100Mi")))
	for _, pod := range e.Running("newcomers", 10) {
		if instance := instanceUnder(e, pod); !strings.Contains(string(instance.UserData), "echo first") {
			t.Errorf("%s runs on a node with this user data:\n%s", pod.Name, instance.UserData)
		}
	}
	if seen := watch(); len(seen.Evictions) > 0 {
		t.Errorf("%d running pods were evicted", len(seen.Evictions))
	}

	e.Update(class, func() { class.Spec.UserData = "#!/bin/bash\necho mended\n" })
	e.Eventually("the mended user data is the last good one", func() error {
		e.Get(class)
		good := class.Status.LastGood
		return harness.Want(good.InUse == nil && good.Settings.UserData == class.Spec.UserData, "the status has %+v", good)
	})
}

func orphansAreAdopted(t *testing.T, e *harness.Test) {
	first := harness.Pool("orphans", "default")
	second := first.DeepCopy()
	instances := startApp(e, first, 2)
	watch := e.WatchAvailability("orphans")
	awaitOwners := func(owners ...types.UID) {
		e.Eventually(fmt.Sprintf("both claims have the owners %v", owners), func() error {
			owned := slices.DeleteFunc(e.Claims("orphans"), func(claim v1alpha1.NodeClaim) bool {
				return !slices.EqualFunc(claim.OwnerReferences, owners, func(ref metav1.OwnerReference, uid types.UID) bool { return ref.UID == uid })
			})
			return harness.Want(len(owned) == 2, "%d have", len(owned))
		})
	}

	e.Must(e.Client.Delete(t.Context(), first, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	e.Eventually("the pool is gone", func() error { return harness.Want(!e.Get(first), "it has the finalizers %v", first.Finalizers) })
	awaitOwners()
	e.Consistently("the orphans keep their pods", 2*time.Second, func() error { return harness.Want(watch().LeastReady == 2, "one was evicted") })

	e.Create(second)
	awaitOwners(second.UID)
	if seen := watch(); seen.LeastReady != 2 {
		t.Errorf("only %d replicas stayed Ready through the adoption", seen.LeastReady)
	}
	e.Delete(second)
	for _, instance := range instances {
		awaitInstanceGone(e, instance)
	}
	if launched, evicted := len(e.Instances("orphans")), len(watch().Evictions); launched != 2 || evicted != 2 {
		t.Errorf("%d nodes were launched and %d pods evicted, want 2 of each", launched, evicted)
	}
}

func singleReplicaSurges(t *testing.T, e *harness.Test) {
	filler, large := startOversized(e, "single")
	app := harness.InPool("single", harness.Deployment("single", 1, "1", "1Gi"))
	e.Create(app)
	e.Running("single", 1)
	watch := e.WatchAvailability("single")

	e.Delete(filler)
	awaitInstanceGone(e, large)
	successor := e.Running("single", 1)[0]
	if seen := watch(); seen.LeastReady != 1 || len(seen.Evictions) != 1 {
		t.Errorf("the app fell to %d Ready replicas in %d evictions, want 1 in 1", seen.LeastReady, len(seen.Evictions))
	}
	// An unchanged generation shows that an HPA or a GitOps tool had nothing to undo.
	e.Get(app)
	if app.Generation != 1 || *app.Spec.Replicas != 1 || metav1.GetControllerOf(&successor) == nil {
		t.Errorf("the Deployment has generation %d and %d replicas, and its pod the owners %v", app.Generation, *app.Spec.Replicas, successor.OwnerReferences)
	}
	e.Decision(v1alpha1.DecisionConsolidation, "single", hasOutcome(v1alpha1.OutcomeCompleted))
}
