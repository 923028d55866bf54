package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/test/awssim"
	"purlin.dev/purlin/test/internal/harness"
)

// wholeNode is a CPU request of which a node of the size large holds one.
const wholeNode = "1500m"

// reserving adds a reservation, and a class and a pool that use it and fall back on spot.
func reserving(e *harness.Test, name string, r awssim.CapacityReservation) (id string, class *v1alpha1.NodeClass) {
	r.InstanceType, r.Zone, r.Tags = "c5.large", e.Cloud.Zones()[1].Name, map[string]string{"for": name}
	id, class = e.Cloud.AddCapacityReservation(r).ID, harness.Class(name)
	class.Spec.Reservations = []v1alpha1.CapacityReservationSelectorTerm{{Tags: r.Tags}}
	pool := poolOfType(name, name, r.InstanceType, v1alpha1.CapacityReserved, v1alpha1.CapacityOnDemand, v1alpha1.CapacitySpot)
	e.Create(class, pool)
	e.AwaitReady(pool, metav1.ConditionTrue, "")
	return id, class
}

// reread makes the controller look up a class's reservations now, and not within the minute.
func reread(e *harness.Test, class *v1alpha1.NodeClass) {
	e.Update(class, func() {
		class.Spec.Reservations = append(class.Spec.Reservations, v1alpha1.CapacityReservationSelectorTerm{ID: "cr-0"})
	})
}

// awaitBought waits until an app's pods are Ready on nodes of the given capacity types, as in "map[reserved:2 spot:1]".
func awaitBought(e *harness.Test, app string, pods int, want string) {
	e.Eventually(app+" runs on "+want, func() error {
		counts := map[string]int{}
		for _, pod := range e.Running(app, pods) {
			for _, node := range e.Nodes(app) {
				if node.Name == pod.Spec.NodeName {
					counts[node.Labels[v1alpha1.LabelCapacityType]]++
				}
			}
		}
		return harness.Want(fmt.Sprint(counts) == want, "it runs on %v", counts)
	})
}

func reservationIsUsedFirst(t *testing.T, e *harness.Test) {
	id, class := reserving(e, "targeted", awssim.CapacityReservation{Count: 2, Targeted: true})
	planned := planFromSnapshot(t, e, "targeted", deploymentIn("targeted", "targeted", "3", "resources: {requests: {cpu: "+wholeNode+"}}", "")).Nodes
	if got := strings.Count(fmt.Sprint(planned), id); len(planned) != 3 || got != 2 {
		t.Errorf("a plan from a snapshot has %+v", planned)
	}
	e.Create(harness.InPool("targeted", harness.Deployment("targeted", 3, wholeNode, "1Gi")))
	awaitBought(e, "targeted", 3, "map[reserved:2 spot:1]")
	for _, node := range e.Nodes("targeted") {
		if instance, _ := e.Cloud.Instance(node.Spec.ProviderID); instance.Reservation != node.Labels[v1alpha1.LabelReservationID] {
			t.Errorf("%s is in the reservation %q, and has the labels %v", node.Name, instance.Reservation, node.Labels)
		}
	}
	e.Decision(v1alpha1.DecisionLaunch, "targeted", func(d v1alpha1.DecisionSpec) bool { return d.Price.Covered > 0 })
	if report, _, _ := e.Run("purlin", "doctor", "--cluster-name=test"); !strings.Contains(report, "reservation "+id) {
		t.Errorf("doctor does not check the reservation: %s", report)
	}

	e.Cloud.CancelReservation(id)
	reread(e, class)
	awaitBought(e, "targeted", 3, "map[on-demand:2 spot:1]")
	if launched := e.Instances("targeted"); len(launched) != 3 {
		t.Errorf("%d instances were launched", len(launched))
	}
}

func reservationIsTakenElsewhere(t *testing.T, e *harness.Test) {
	id, _ := reserving(e, "contested", awssim.CapacityReservation{Count: 2})
	e.Cloud.UseReservationElsewhere(id, 1)
	e.Create(harness.InPool("contested", harness.Deployment("contested", 2, wholeNode, "1Gi")))
	awaitBought(e, "contested", 2, "map[reserved:1 spot:1]")
	if launched := e.Instances("contested"); len(launched) != 2 {
		t.Errorf("%d instances were launched", len(launched))
	}
}

func blockIsFilledAndLeft(t *testing.T, e *harness.Test) {
	id, class := reserving(e, "block", awssim.CapacityReservation{Count: 1, Kind: awssim.CapacityBlock, End: time.Now().Add(24 * time.Hour)})
	e.Cloud.UseReservationElsewhere(id, 1)
	reread(e, class)
	e.Eventually("the block is known to be full", func() error {
		return harness.Want(e.Get(class) && class.Status.CapacityReservations[0].Usable == 0, "%+v", class.Status.CapacityReservations)
	})
	e.Create(harness.InPool("block", harness.Deployment("block", 2, "500m", "512Mi")))
	awaitBought(e, "block", 2, "map[spot:2]")

	e.Cloud.UseReservationElsewhere(id, 0)
	reread(e, class)
	pool := harness.Pool("block", "")
	e.Update(pool, func() {
		pool.Spec.Disruption.ConsolidateAfter, pool.Spec.Disruption.Patience = "0s", v1alpha1.PatienceLow
	})
	awaitBought(e, "block", 2, "map[reserved:2]")
	// Until the spot node has gone, the pods would return to it.
	e.Eventually("the move has ended", func() error {
		return harness.Want(len(e.Nodes("block")) == 1, "the pool has %d nodes", len(e.Nodes("block")))
	})

	e.Cloud.SetReservationEnd(id, time.Now().Add(39*time.Minute))
	reread(e, class)
	awaitBought(e, "block", 2, "map[spot:2]")
	e.Decision(v1alpha1.DecisionInterruption, "block", interruptedBy("CapacityBlockEnding"))
	if launched := e.Instances("block"); len(launched) != 3 {
		t.Errorf("%d instances were launched", len(launched))
	}
}

func reservationIsInterrupted(_ *testing.T, e *harness.Test) {
	id, _ := reserving(e, "lent", awssim.CapacityReservation{Count: 1, Kind: awssim.InterruptibleReservation})
	e.Create(harness.InPool("lent", harness.Deployment("lent", 1, wholeNode, "1Gi")))
	awaitBought(e, "lent", 1, "map[reserved:1]")
	e.Cloud.InterruptReservation(id, time.Hour)
	awaitBought(e, "lent", 1, "map[spot:1]")
	e.Decision(v1alpha1.DecisionInterruption, "lent", interruptedBy("ReservationInterruption"))
}

// A commitment is for the whole cluster, so no other scenario's pods may use the family r5.
func commitmentGoesBeforeSpot(t *testing.T, e *harness.Test, purlin *harness.Purlin) {
	paid := &v1alpha1.Commitment{
		ObjectMeta: metav1.ObjectMeta{Name: "paid"},
		Spec:       v1alpha1.CommitmentSpec{ReservedInstances: &v1alpha1.ReservedInstances{InstanceType: "r5.large", Count: 2}},
	}
	e.Create(paid)
	e.AwaitReady(paid, metav1.ConditionTrue, "0% is in use")
	e.Create(poolOfType("paid", "default", "r5.large", v1alpha1.CapacityOnDemand, v1alpha1.CapacitySpot), harness.InPool("paid", harness.Deployment("paid", 3, wholeNode, "1Gi")))
	awaitBought(e, "paid", 3, "map[on-demand:2 spot:1]")
	e.AwaitReady(paid, metav1.ConditionTrue, "100% is in use")
	metrics, err := harness.Fetch(t.Context(), purlin.MetricsURL+"/metrics")
	if err != nil || !strings.Contains(metrics, `purlin_commitment_used_ratio{commitment="paid"} 1`+"\n") || paid.Status.CoveredPerHour != 2*0.126 {
		t.Errorf("the status is %+v, and no metric says that all is used (%v)", paid.Status, err)
	}
}
