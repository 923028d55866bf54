package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/internal/harness"
)

const (
	podsPerNode = 30
	batchWindow = time.Second
	// The fleet grows by at most nodesAtOnce, since kube-scheduler tries every pending pod again for each new node.
	nodesAtOnce = 1000
)

var fleetNodes = flag.Int("nodes", 1000, "nodes of the controller section's cluster, each with 30 pods")

func init() {
	register("controller", "one new pod in a large cluster that Purlin launched (real control plane, simulated cloud; Linux only)", benchController)
}

// controllerTargets returns the most seconds from a pending pod to its launch, and the most MiB.
func controllerTargets() (seconds, mib float64) {
	if *fleetNodes > 1000 {
		return 1, 1024
	}
	return 0.5, 400
}

func benchController(ctx context.Context, r *report) error {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	c, err := startOnEC2With(ctx, harness.Options{Large: *fleetNodes > 1000})
	if err != nil {
		return err
	}
	defer c.Stop()
	pods, err := watchPods(ctx, c)
	if err != nil {
		return err
	}
	purlin, err := c.StartPurlin(harness.PurlinOptions{Flags: []string{
		fmt.Sprint("--batch-idle=", batchWindow), "--batch-max=10s", "--disruption-interval=5s",
	}})
	if err != nil {
		return err
	}
	peak := watchMemory(ctx, purlin.PID())
	if err := growFleet(ctx, c, pods); err != nil {
		return err
	}

	general := harness.Pool("general", "default")
	general.Spec.Template.Spec.Requirements = append(general.Spec.Template.Spec.Requirements, harness.In(v1alpha1.LabelInstancePrefix+"category", "c", "m", "r"))
	general.Spec.Weight = new(int32(10))
	if err := c.Client.Create(ctx, general); err != nil {
		return err
	}
	var delays []float64
	for i := range 10 {
		delay, err := timeOneLaunch(ctx, c, pods, fmt.Sprint("new-", i))
		if err != nil {
			return err
		}
		delays = append(delays, (delay - batchWindow).Seconds())
	}
	warm := slices.Sorted(slices.Values(delays[1:]))
	size := fmt.Sprintf("%d nodes, %d pods", *fleetNodes, *fleetNodes*podsPerNode)
	target, _ := controllerTargets()
	r.atMost("pending to CreateFleet, past the batch window: worst", warm[len(warm)-1], target, "s", fmt.Sprintf("median %.2f s of %d; %s", warm[len(warm)/2], len(warm), size))
	r.figure("the same with no launch template yet", delays[0], "s", "")
	if err := reportPeak(r, "peak memory, over the growth and those launches", peak()); err != nil {
		return err
	}

	// A new process lists the whole cluster at once.
	if err := purlin.Restart(); err != nil {
		return err
	}
	peak = watchMemory(ctx, purlin.PID())
	if _, err := timeOneLaunch(ctx, c, pods, "after-restart"); err != nil {
		return err
	}
	return reportPeak(r, "peak memory, from a restart to its first node", peak())
}

// servicePod is as large an object as a usual service's. Its host port keeps it to one a node.
func servicePod(name, app, cpu string, hostPort bool) *corev1.Pod {
	pod := harness.Pod(name, cpu, "256Mi")
	pod.Labels = map[string]string{"app": app, "pod-template-hash": "5d4f8c7b9d", "app.kubernetes.io/version": "1.2.3", "team": "payments"}
	pod.Annotations = map[string]string{"prometheus.io/scrape": "true", "prometheus.io/port": "9090"}
	container := &pod.Spec.Containers[0]
	container.Image = "example.com/services/" + app + ":1.2.3"
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromInt(8080)}}}
	for i := range 8 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: "a value of some length"})
	}
	if hostPort {
		container.Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: 8080}}
	}
	return pod
}

// growFleet has Purlin launch the nodes, for one pod each, and then fills them with pods that are bound already.
func growFleet(ctx context.Context, c *harness.Cluster, pods *podTimes) error {
	pool := harness.Pool("fleet", "default")
	pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, harness.In(corev1.LabelInstanceTypeStable, "m5.2xlarge"))
	owner := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "owner"}}
	if err := errors.Join(c.Client.Create(ctx, pool), c.Client.Create(ctx, owner)); err != nil {
		return err
	}
	total := 0
	create := func(count int, pod func(int) *corev1.Pod) error {
		total += count
		var group errgroup.Group
		group.SetLimit(16)
		for i := range count {
			group.Go(func() error {
				pod := pod(i)
				// With a controller, a pod is one that consolidation must consider moving.
				pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
				return c.Client.Create(ctx, pod)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		return c.Await(ctx, func() error {
			ready := pods.count(pods.ready)
			return harness.Want(ready == total, "%d of %d pods are Ready", ready, total)
		})
	}
	for done := 0; done < *fleetNodes; done += nodesAtOnce {
		first := func(i int) *corev1.Pod { return servicePod(fmt.Sprint("first-", done+i), "first", "250m", true) }
		if err := create(min(nodesAtOnce, *fleetNodes-done), first); err != nil {
			return err
		}
		fmt.Printf("  %d nodes at %s\n", total, time.Now().Format(time.TimeOnly))
	}
	var nodes corev1.NodeList
	if err := c.Client.List(ctx, &nodes); err != nil {
		return err
	}
	err := create(*fleetNodes*(podsPerNode-1), func(i int) *corev1.Pod {
		pod := servicePod(fmt.Sprint("service-", i), fmt.Sprint("service-", i%500), "250m", false)
		pod.Spec.NodeName = nodes.Items[i/(podsPerNode-1)].Name
		return pod
	})
	if err != nil {
		return err
	}
	// From here on, consolidation's passes run beside the launches that are timed.
	return c.Client.Patch(ctx, pool, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"disruption":{"consolidateAfter":"0s"}}}`)))
}

// timeOneLaunch returns the time from a new pod being marked unschedulable to EC2 receiving CreateFleet.
func timeOneLaunch(ctx context.Context, c *harness.Cluster, pods *podTimes, name string) (time.Duration, error) {
	earlier := len(c.Cloud.Calls("ec2:CreateFleet"))
	if err := c.Client.Create(ctx, servicePod(name, "new", "1", true)); err != nil {
		return 0, err
	}
	if err := c.Await(ctx, func() error { return harness.Want(!pods.at(pods.ready, name).IsZero(), "%s is not Ready", name) }); err != nil {
		return 0, err
	}
	return c.Cloud.Calls("ec2:CreateFleet")[earlier].Time.Sub(pods.at(pods.unschedulable, name)), nil
}

func reportPeak(r *report, name string, mib float64) error {
	if mib == 0 {
		return errors.New("/proc gave no memory figures; this section needs Linux")
	}
	_, target := controllerTargets()
	r.atMost(name, mib, target, "MiB", "resident, with the binary's own pages and any child process")
	return nil
}
