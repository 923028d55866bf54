package lifecycle

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/act/loop"
	"purlin.dev/purlin/engine/internal/decide/startup"
	"purlin.dev/purlin/engine/internal/model/kube"
)

const parallelWrites = 32

// handoff is the loop that nominates pods to their new nodes and opens those nodes.
type handoff struct {
	Options
	rules startup.Handoff
	// schedulerActive is when kube-scheduler last tried a pending pod again, or a Node changed in a way that makes it try.
	schedulerActive atomic.Pointer[time.Time]
}

func setUpHandoff(ctx context.Context, mgr ctrl.Manager, options Options) error {
	h := &handoff{Options: options, rules: startup.Handoff{Nominate: options.Handoff, Hold: options.HandoffHold}}
	h.schedulerActive.Store(&time.Time{})
	l := &loop.Loop{Name: "handoff", Clock: options.Clock, Round: h.round}
	watch := func(kind client.Object, changed func(before, after any)) error {
		informer, err := mgr.GetCache().GetInformer(ctx, kind)
		if err != nil {
			return err
		}
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: func(added any) { changed(nil, added) }, UpdateFunc: changed})
		return err
	}
	return errors.Join(
		watch(&corev1.Node{}, func(before, after any) {
			now, node := h.Clock.Now(), after.(*corev1.Node)
			if old, updated := before.(*corev1.Node); !updated || mattersToScheduler(old, node) {
				h.schedulerActive.Store(&now)
			}
			if kube.Held(node) {
				l.RunAt(now)
			}
		}),
		watch(&corev1.Pod{}, func(before, after any) {
			if old, updated := before.(*corev1.Pod); updated && wasTriedAgain(old, after.(*corev1.Pod)) {
				h.schedulerActive.Store(new(h.Clock.Now()))
			}
		}),
		watch(&v1alpha1.NodeClaim{}, func(_, after any) {
			if claim := after.(*v1alpha1.NodeClaim); claim.Status.NodeName != "" && !kube.Initialized(claim) {
				l.RunAt(h.Clock.Now())
			}
		}),
		l.Setup(mgr),
	)
}

func mattersToScheduler(before, after *corev1.Node) bool {
	return before.Spec.Unschedulable != after.Spec.Unschedulable || !maps.Equal(before.Labels, after.Labels) ||
		!slices.EqualFunc(before.Spec.Taints, after.Spec.Taints, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) })
}

// wasTriedAgain reports whether an update shows that kube-scheduler has once more failed to place a pod.
func wasTriedAgain(before, after *corev1.Pod) bool {
	oldVerdict, refusedBefore := kube.SchedulerVerdict(before)
	newVerdict, refused := kube.SchedulerVerdict(after)
	cleared := before.Status.NominatedNodeName != "" && after.Status.NominatedNodeName == ""
	return refusedBefore && refused && (cleared || oldVerdict != newVerdict)
}

func (h *handoff) round(ctx context.Context) (next time.Time, err error) {
	step := h.rules.Decide(h.Writer.State, *h.schedulerActive.Load(), h.Clock.Now())
	var nominations, openings errgroup.Group
	nominations.SetLimit(parallelWrites)
	openings.SetLimit(parallelWrites)
	took := make([]time.Duration, len(step.Nominate))
	for i, n := range step.Nominate {
		nominations.Go(func() error {
			began := h.Clock.Now()
			err := h.Writer.Nominate(ctx, n.Pod, n.Node)
			took[i] = h.Clock.Since(began)
			return err
		})
	}
	// A nomination is only a hint, so a node opens even if some could not be written.
	nominateErr := nominations.Wait()
	if len(took) > 0 {
		h.rules.WriteTakes = slices.Max(took)
	}
	for _, cached := range step.Open {
		openings.Go(func() error {
			// The cached Node saves a read, and every moment here lets kube-scheduler clear a nomination.
			node := cached.DeepCopy()
			startup.Open(node)
			err := h.Writer.Client.Patch(ctx, node, client.MergeFromWithOptions(cached, client.MergeFromWithOptimisticLock{}))
			if apierrors.IsConflict(err) {
				return nil
			}
			return client.IgnoreNotFound(err)
		})
	}
	return step.Next, errors.Join(nominateErr, openings.Wait())
}
