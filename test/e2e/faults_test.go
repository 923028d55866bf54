package e2e

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
	"purlin.dev/purlin/test/internal/kubelet"
)

var (
	faultSeeds     = flag.Int("seeds", 0, "how many seeds TestFaults soaks for, with outages; 0 is one short run without them")
	firstFaultSeed = flag.Uint64("first-seed", 1, "the first of them")
)

const (
	guardedPods  = 4 // under a PDB that lets one be unavailable
	steadyPods   = 2 // under no PDB, and with a strategy that lets all be unavailable
	roundLabel   = "round"
	faultsBudget = 2 // nodes that the pool lets go at once
)

// TestFaults changes a workload while the controller is killed at every step of launch and termination, the API server
// restarts and the cloud misbehaves. The seed fixes the order of events, though not their timing.
// A soak begins with outages, which take minutes because Purlin has to wait for nodes that never join.
func TestFaults(t *testing.T) {
	t.Parallel()
	// One after another: each keeps two cores busy with restarts.
	for seed := *firstFaultSeed; seed < *firstFaultSeed+uint64(max(*faultSeeds, 1)); seed++ {
		t.Run(fmt.Sprintf("seed %d", seed), func(t *testing.T) {
			r := newFaultRun(t, seed)
			if *faultSeeds > 0 {
				r.sufferOutages()
			}
			r.torment()
			r.awaitCalm()
			r.checkHistory()
		})
	}
}

type faultRun struct {
	*harness.Test
	t        *testing.T
	random   *rand.Rand
	pool     *v1alpha1.NodePool
	apps     []*appsv1.Deployment
	replicas map[string]*harness.Purlin // by access key
	round    int

	mu sync.Mutex
	// kills holds, for each step still to die at, how many times to let it pass first.
	kills   map[string]int
	leaders map[string]bool
	// ordered holds the nodes that the test itself deleted or reclaimed, or whose pool it deleted. Their removal is not voluntary.
	ordered map[string]bool
	// reasons holds the reason of each node's latest move, and finished the nodes whose move has waited for Jobs.
	reasons  map[string]string
	finished map[string]bool
	// waits holds what the drain of each deleted claim last waited for.
	waits map[string]string
	// neverJoins, unless it is nil, picks the instances that an outage keeps from joining.
	neverJoins func(awssim.Instance) bool
	// evictions counts the evictions that were checked, by app.
	evictions map[string]int
}

func newFaultRun(t *testing.T, seed uint64) *faultRun {
	r := &faultRun{
		Test: harness.New(t, harness.Options{Cloud: awssim.Config{Seed: seed}}), t: t, random: rand.New(rand.NewPCG(seed, 0)),
		replicas: map[string]*harness.Purlin{}, leaders: map[string]bool{}, ordered: map[string]bool{}, evictions: map[string]int{},
		reasons: map[string]string{}, finished: map[string]bool{}, waits: map[string]string{},
	}
	boots := rand.New(rand.NewPCG(seed, 1))
	r.Kubelets.OnBoot(func(instance awssim.Instance) kubelet.Boot {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.neverJoins != nil && r.neverJoins(instance) {
			return kubelet.Boot{Delay: kubelet.Forever}
		}
		return kubelet.Boot{Delay: time.Duration(boots.IntN(1500)) * time.Millisecond}
	})
	// A pod that is slow to become Ready keeps a broken PDB in view for long enough.
	r.Kubelets.OnPod(func(pod *corev1.Pod, _ awssim.Instance) kubelet.Run {
		if pod.Labels["app"] == "batch" {
			// It is slow to stop, so that checkEviction can still read it.
			return kubelet.Run{Duration: 4 * time.Second, StopDelay: 2 * time.Second}
		}
		return kubelet.Run{ReadyDelay: 500 * time.Millisecond, StopDelay: 200 * time.Millisecond}
	})
	r.startReplicas()

	r.pool = harness.Pool("default", "default", awssim.Spot, awssim.OnDemand)
	r.pool.Spec.Template.Spec.Requirements = append(r.pool.Spec.Template.Spec.Requirements, v1alpha1.Requirement{Key: roundLabel, Operator: "Exists"})
	r.pool.Spec.Disruption = v1alpha1.Disruption{ConsolidateAfter: "1s", Budgets: []v1alpha1.Budget{{Nodes: fmt.Sprint(faultsBudget)}}}
	r.Create(harness.Class("default"), r.pool, harness.DaemonSet("agent", "100m", "100Mi"), harness.PDB("guarded", 1), harness.Deployment("guarded", guardedPods, "600m", "1Gi"))
	for i, cpu := range []string{"400m", "1500m", "3"} {
		r.apps = append(r.apps, harness.Deployment(fmt.Sprint("app-", i), 0, cpu, "1Gi"))
		r.apps[i].Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromString("100%"))}
		r.Create(r.apps[i])
	}
	steady := harness.Deployment("steady", steadyPods, "200m", "100Mi")
	steady.Spec.Strategy = r.apps[0].Spec.Strategy
	r.Create(steady)
	r.Running("guarded", guardedPods)
	r.Running("steady", steadyPods)
	r.every(100*time.Millisecond, r.checkBudgets)
	t.Cleanup(r.Cloud.Before("ec2:TerminateInstances", r.checkDrained))
	return r
}

// every calls fn until the test ends.
func (r *faultRun) every(period time.Duration, fn func(context.Context)) {
	var loop sync.WaitGroup
	r.t.Cleanup(loop.Wait)
	loop.Go(func() {
		for ctx := r.t.Context(); ctx.Err() == nil; time.Sleep(period) {
			fn(ctx)
		}
	})
}

// startReplicas starts two, and restarts whichever ends, as kubelet would.
func (r *faultRun) startReplicas() {
	for _, name := range []string{"first", "second"} {
		kubeconfig, err := r.Intercept(name, func(write harness.Write) {
			r.noteClaim(write)
			step := stepOf(write)
			if step == "pod evicted" {
				r.checkEviction(path.Base(path.Dir(write.Path)))
			}
			r.reached(name, step)
		})
		r.Must(err)
		replica := r.PurlinWith(harness.PurlinOptions{
			Flags: []string{
				"--leader-elect", "--lease-duration=3s", "--leak-sweep-interval=5s", "--leak-grace=20s",
				"--interruption-queue=" + awssim.Queue, "--registration-timeout=30s",
			},
			Env:        map[string]string{"AWS_ACCESS_KEY_ID": name},
			Kubeconfig: kubeconfig, MayExit: true,
		})
		r.mu.Lock()
		r.replicas[name] = replica
		r.mu.Unlock()
		r.every(200*time.Millisecond, func(context.Context) {
			if err := replica.Start(); err != nil {
				r.t.Error(err)
			}
		})
	}
	r.t.Cleanup(r.Cloud.Before("ec2:*", func(call awssim.Call) bool { return r.reached(call.AccessKey, "before "+call.Action) }))
	r.t.Cleanup(r.Cloud.After("ec2:*", func(call awssim.Call) {
		if call.Error == "" {
			r.reached(call.AccessKey, "after "+call.Action)
		}
	}))
}

// fatalSteps are the steps of launch and termination. The controller dies once each has happened and before it knows.
var fatalSteps = []string{
	"claim created", "launch requested", "after ec2:CreateLaunchTemplate", "before ec2:CreateFleet", "after ec2:CreateFleet",
	"instance recorded", "node registered", "node initialized",
	"node tainted", "pod evicted", "claim deleted", "before ec2:TerminateInstances", "after ec2:TerminateInstances", "node released", "claim released",
}

// stepOf names the step that a write completes, by the state that it leaves the object in.
func stepOf(write harness.Write) string {
	has := func(text string) bool { return bytes.Contains(write.Reply, []byte(text)) }
	is := func(pattern string) bool {
		matched, _ := path.Match(pattern, write.Path)
		return matched
	}
	const claims = "/apis/purlin.dev/v1alpha1/nodeclaims"
	switch {
	case is("/apis/coordination.k8s.io/v1/namespaces/*/leases/*"):
		return "lease renewed"
	case is("/api/v1/namespaces/*/pods/*/eviction"):
		return "pod evicted"
	case is(claims):
		return "claim created"
	case is(claims+"/*") && write.Method == http.MethodDelete:
		return "claim deleted"
	case is(claims+"/*") && has(`"deletionTimestamp"`) && !has(`"finalizers":["`+v1alpha1.Finalizer):
		return "claim released"
	case is(claims+"/*/status") && has(`"instanceID":"`) && !has(`"nodeName":"`):
		return "instance recorded"
	case is(claims+"/*/status") && has(`"requested":"`) && !has(`"instanceID":"`):
		return "launch requested"
	case !is("/api/v1/nodes/*"):
		return ""
	case write.Method == http.MethodDelete || !has(v1alpha1.Finalizer):
		return "node released"
	case has(v1alpha1.TaintDisrupted):
		return "node tainted"
	case has(v1alpha1.LabelInitialized):
		return "node initialized"
	}
	return "node registered"
}

// reached kills the replica if this is the step's turn.
func (r *faultRun) reached(replica, step string) (killed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if step == "lease renewed" {
		r.leaders[replica] = true
	}
	spared, armed := r.kills[step]
	if !armed {
		return false
	}
	if spared > 0 {
		r.kills[step]--
		return false
	}
	delete(r.kills, step)
	r.replicas[replica].Kill()
	r.t.Logf("%s killed the %s replica: %s", time.Now().Format("15:04:05.000"), replica, step)
	return true
}

func (r *faultRun) stepsLeft() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(fatalSteps), func(step string) bool {
		_, armed := r.kills[step]
		return !armed
	})
}

// cloudFaults each start a fault and return what ends it. On-demand capacity never sells out in every zone, so that
// there is always something to fall back to.
func (r *faultRun) cloudFaults() []func() []func() {
	// Three failures in a row outlast the SDK's own retries.
	inject := func(effect awssim.Effect) []func() {
		return []func(){
			r.Cloud.Inject(awssim.Fault{Action: "ec2:CreateFleet", Effect: effect, Times: 3}),
			r.Cloud.Inject(awssim.Fault{Action: "ec2:TerminateInstances", Effect: effect, Times: 1}),
			r.Cloud.Inject(awssim.Fault{Action: "ec2:*", Effect: effect, Rate: 0.3}),
		}
	}
	return []func() []func(){
		func() []func() { return inject(awssim.Throttled) },
		func() []func() { return inject(awssim.ServerError) },
		func() []func() { return inject(awssim.LostReply) },
		func() []func() { return []func(){r.Cloud.SellOut(awssim.Offerings{CapacityType: awssim.Spot})} },
		func() []func() { return []func(){r.Cloud.SellOut(awssim.Offerings{Zone: "a"})} },
		// Only the token stands between a lost reply about a hidden instance and a second instance.
		func() []func() {
			r.Cloud.HideNewInstances(10 * time.Second)
			return append(inject(awssim.LostReply), func() { r.Cloud.HideNewInstances(0) })
		},
	}
}

// overcame returns nil once the first instance after the given number is on a claim's record, or has been ended.
func (r *faultRun) overcame(launched int) error {
	instances := r.Cloud.Instances()
	if len(instances) == launched {
		return errors.New("nothing was launched")
	}
	next := instances[launched]
	recorded := slices.ContainsFunc(r.Claims(), func(claim v1alpha1.NodeClaim) bool { return claim.Status.InstanceID == next.ID })
	return harness.Want(recorded || !next.Live(), "no claim has %s", next.ID)
}

// torment goes on until every fault has had a round and the controller has died at every step.
func (r *faultRun) torment() {
	r.mu.Lock()
	r.kills = map[string]int{}
	for _, step := range fatalSteps {
		r.kills[step] = r.random.IntN(3)
	}
	// Templates are made rarely.
	r.kills["after ec2:CreateLaunchTemplate"] = 0
	r.mu.Unlock()

	faults := r.cloudFaults()
	order, restartIn, driftIn := r.random.Perm(len(faults)), r.random.IntN(len(faults)), r.random.IntN(len(faults))
	deadline := time.Now().Add(3 * harness.Patience)
	for round := 0; round < len(faults) || len(r.stepsLeft()) > 0; round++ {
		if time.Now().After(deadline) || r.t.Failed() {
			r.t.Fatalf("stopping with these steps not reached: %q", r.stepsLeft())
		}
		ends := faults[order[round%len(faults)]]()
		if round == driftIn {
			r.Update(r.pool, func() { r.pool.Spec.Template.Spec.Kubelet = &v1alpha1.Kubelet{MaxPods: new(int32(40))} })
		}
		launched := len(r.Cloud.Instances())
		r.changeWorkload()
		r.maybeDeleteNode()
		if round == restartIn {
			r.Must(r.RestartAPIServer(r.t.Context()))
		}
		r.Eventually("a launch gets through the fault", func() error { return r.overcame(launched) })
		for _, end := range ends {
			end()
		}
	}
}

// changeWorkload always needs a new node, since no node has the round's label yet.
func (r *faultRun) changeWorkload() {
	r.round++
	for _, app := range r.apps {
		r.Scale(app, r.random.IntN(5))
	}
	r.Create(harness.Job(fmt.Sprint("batch-", r.round), "batch", "300m", "100Mi"))
	newcomer := r.apps[0]
	r.Update(newcomer, func() {
		newcomer.Spec.Replicas = new(max(*newcomer.Spec.Replicas, 1))
		newcomer.Spec.Template.Spec.NodeSelector = map[string]string{roundLabel: fmt.Sprint(r.round)}
	})
}

// maybeDeleteNode deletes a node or its claim, half of the time.
func (r *faultRun) maybeDeleteNode() {
	pick, byClaim := r.random.Float64(), r.random.IntN(2) == 0
	claims := slices.DeleteFunc(r.Claims(), func(claim v1alpha1.NodeClaim) bool { return claim.Status.NodeName == "" })
	if len(claims) == 0 || pick >= 0.5 {
		return
	}
	claim := claims[int(2*pick*float64(len(claims)))]
	r.mu.Lock()
	r.ordered[claim.Status.NodeName] = true
	r.mu.Unlock()
	if byClaim {
		r.Delete(&claim)
	} else {
		r.Delete(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: claim.Status.NodeName}})
	}
}
