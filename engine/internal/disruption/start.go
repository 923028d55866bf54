package disruption

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/cluster"
	"purlin.dev/purlin/engine/internal/drift"
	"purlin.dev/purlin/engine/internal/provision"
)

func (c *controller) startMoves(ctx context.Context, w *world, moves []*move) error {
	var errs []error
	for _, m := range moves {
		if c.Shadow {
			c.Decisions.Record(describeMove(w, m, nil))
			continue
		}
		// A stale plan is made again by the next search.
		if err := c.start(ctx, w, m); !errors.Is(err, cluster.ErrStale) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// start launches a move's replacements and then marks its sources. A process that dies in between leaves only empty
// nodes, which the next one uses or removes.
func (c *controller) start(ctx context.Context, w *world, m *move) error {
	state := v1alpha1.Move{Reason: m.reason, Phase: v1alpha1.MoveWaiting, Since: metav1.NewTime(w.now), DeleteFirst: m.deleteFirst}
	if len(m.changes) > 0 {
		state.Target = drift.Target(m.changes)
	}
	var summary string
	record := func(claimNames map[string]string) string {
		spec := describeMove(w, m, claimNames)
		state.ID, summary = c.Decisions.Record(spec), spec.Summary
		return state.ID
	}
	if len(m.plan.Nodes) == 0 || m.deleteFirst {
		record(nil)
	} else {
		// Replacements that could not be created are missed by the next round, which abandons the move and backs off.
		state.Replacements = int32(len(m.plan.Nodes))
		_, err := c.Launcher.Launch(ctx, w.View, m.plan, provision.Purpose{Reason: m.reason, Replaces: namesOf(m.sources), Record: record})
		if state.ID == "" {
			return err
		}
		if err != nil {
			log.FromContext(ctx).Error(err, "launching replacements", "decision", state.ID)
		}
	}
	log.FromContext(ctx).Info("disrupting", "reason", m.reason, "summary", summary, "decision", state.ID)
	return inParallel(m.sources, func(i int, node *cluster.Node) error {
		own := state
		own.Order = int32(i)
		if last := abandoned(node); last != nil && !w.retargeted(node) {
			own.Failures = last.Failures
		}
		c.Events.Eventf(node.Claim, nil, corev1.EventTypeNormal, m.reason, "Disrupt", "%s", cluster.EventText(summary))
		return c.claims.setMove(ctx, node.Claim, own)
	})
}

func namesOf(nodes []*cluster.Node) []string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return names
}
