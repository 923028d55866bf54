// Package ownership ties NodeClaims to their NodePool, so that deleting a pool is safe.
//
// Left to the garbage collector, all the claims of a deleted pool would be deleted at once. So a pool has a finalizer.
// When it is deleted, its claims are released and marked, and disruption then removes them within the pool's budgets.
// A new pool of the same name adopts those that are left.
package ownership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/launch"
	"purlin.dev/purlin/engine/internal/model/fleet"
)

type reconciler struct {
	client client.Client
	// live reads from the API server.
	live  client.Reader
	clock clock.PassiveClock
}

// Setup adds the controller to a manager.
func Setup(mgr ctrl.Manager, live client.Reader, clock clock.PassiveClock) error {
	ownershipChanged := builder.WithPredicates(predicate.Or[client.Object](
		predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{},
		predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return !slices.Equal(e.ObjectOld.GetFinalizers(), e.ObjectNew.GetFinalizers()) || len(e.ObjectNew.GetOwnerReferences()) < len(e.ObjectOld.GetOwnerReferences())
		}},
	))
	poolOf := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, claim client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: claim.(*v1alpha1.NodeClaim).Spec.NodePool}}}
	})
	return ctrl.NewControllerManagedBy(mgr).Named("ownership").
		For(&v1alpha1.NodePool{}, ownershipChanged).
		Watches(&v1alpha1.NodeClaim{}, poolOf, ownershipChanged).
		Complete(reconcile.AsReconciler(mgr.GetClient(), &reconciler{mgr.GetClient(), live, clock}))
}

func (r *reconciler) Reconcile(ctx context.Context, pool *v1alpha1.NodePool) (reconcile.Result, error) {
	var err error
	switch {
	case pool.DeletionTimestamp == nil:
		err = r.adopt(ctx, pool)
	case controllerutil.ContainsFinalizer(pool, metav1.FinalizerOrphanDependents):
		// The garbage collector is about to release the claims, and their nodes are meant to keep running.
	case controllerutil.ContainsFinalizer(pool, v1alpha1.Finalizer):
		err = r.release(ctx, pool)
	}
	if apierrors.IsConflict(err) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return reconcile.Result{}, err
}

// adopt makes a pool the owner of every claim that names it, and keeps each claim's copy of its drain settings current.
func (r *reconciler) adopt(ctx context.Context, pool *v1alpha1.NodePool) error {
	if err := r.edit(ctx, pool, func() { controllerutil.AddFinalizer(pool, v1alpha1.Finalizer) }); err != nil {
		return err
	}
	return r.eachClaim(ctx, r.client, pool, func(claim *v1alpha1.NodeClaim) {
		if !slices.Contains(claim.OwnerReferences, launch.Owner(pool)) {
			claim.OwnerReferences = append(withoutPools(claim.OwnerReferences), launch.Owner(pool))
		}
		delete(claim.Annotations, v1alpha1.AnnotationPoolDeleted)
	})
}

// release marks the claims that a deleted pool still owns, and then lets the pool go.
func (r *reconciler) release(ctx context.Context, pool *v1alpha1.NodePool) error {
	// The cache may not show yet that the garbage collector has orphaned a claim.
	err := r.eachClaim(ctx, r.live, pool, func(claim *v1alpha1.NodeClaim) {
		if slices.Contains(claim.OwnerReferences, launch.Owner(pool)) {
			claim.OwnerReferences = withoutPools(claim.OwnerReferences)
			claim.Annotations[v1alpha1.AnnotationPoolDeleted] = pool.DeletionTimestamp.UTC().Format(time.RFC3339)
		}
	})
	if err != nil {
		return err
	}
	return r.edit(ctx, pool, func() { controllerutil.RemoveFinalizer(pool, v1alpha1.Finalizer) })
}

func withoutPools(owners []metav1.OwnerReference) []metav1.OwnerReference {
	return slices.DeleteFunc(owners, func(owner metav1.OwnerReference) bool { return owner.Kind == "NodePool" })
}

// eachClaim copies the pool's drain settings to each of its claims, and applies an edit in the same write.
func (r *reconciler) eachClaim(ctx context.Context, reader client.Reader, pool *v1alpha1.NodePool, edit func(*v1alpha1.NodeClaim)) error {
	var claims v1alpha1.NodeClaimList
	if err := reader.List(ctx, &claims, client.MatchingLabels{v1alpha1.LabelNodePool: pool.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the pool's claims: %w", err)
	}
	settings := fleet.EncodeDrainSettings(pool)
	var errs []error
	for i := range claims.Items {
		if upToDate(&claims.Items[i], pool, settings) {
			continue
		}
		// Only the metadata is edited, so the rest is not worth copying.
		claim := &v1alpha1.NodeClaim{ObjectMeta: *claims.Items[i].ObjectMeta.DeepCopy()}
		errs = append(errs, r.edit(ctx, claim, func() {
			if !metav1.HasAnnotation(claim.ObjectMeta, v1alpha1.AnnotationDrainSettings) {
				metav1.SetMetaDataAnnotation(&claim.ObjectMeta, v1alpha1.AnnotationUpgradedAt, r.clock.Now().UTC().Format(time.RFC3339))
			}
			claim.Annotations[v1alpha1.AnnotationDrainSettings] = settings
			edit(claim)
		}))
	}
	return errors.Join(errs...)
}

// upToDate reports whether adopt would leave a claim as it is. Each new claim brings a pass over all the others, and
// this check saves copying them.
func upToDate(claim *v1alpha1.NodeClaim, pool *v1alpha1.NodePool, drainSettings string) bool {
	return pool.DeletionTimestamp == nil && slices.Contains(claim.OwnerReferences, launch.Owner(pool)) &&
		claim.Annotations[v1alpha1.AnnotationDrainSettings] == drainSettings && !metav1.HasAnnotation(claim.ObjectMeta, v1alpha1.AnnotationPoolDeleted)
}

// edit patches an object if the edit changes it. A patch replaces whole lists, so it must not land on a newer version.
func (r *reconciler) edit(ctx context.Context, object client.Object, edit func()) error {
	before := object.DeepCopyObject().(client.Object)
	edit()
	if equality.Semantic.DeepEqual(before, object) {
		return nil
	}
	return client.IgnoreNotFound(r.client.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}
