package offline

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/adapter/gate"
	"purlin.dev/purlin/engine/internal/command/manifest"
	"purlin.dev/purlin/engine/internal/decide/planner"
	"purlin.dev/purlin/engine/internal/decide/scaleup"
	"purlin.dev/purlin/engine/internal/model/dra"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// PlanOptions say what to plan.
type PlanOptions struct {
	Source
	// Policies are .rego files, beside the input's NodePolicy objects.
	Policies []string
	// SchedulerNames are the schedulers whose pods are planned. None means the default scheduler.
	SchedulerNames []string
	// Repack plans a fresh fleet for the pods that run on the input's nodes, as well as for those that do not.
	Repack bool
	// Compare also plans without the policies, and without the pools' perNode limits, to show what each costs.
	Compare bool
}

// Plan plans the pods of some manifests.
func Plan(ctx context.Context, options PlanOptions) (*Report, error) {
	if len(options.SchedulerNames) == 0 {
		options.SchedulerNames = []string{corev1.DefaultSchedulerName}
	}
	s, err := open(options.Source)
	if err != nil {
		return nil, err
	}
	defer s.close()
	// Policies compile while the pools are resolved.
	var policies *gate.Set
	var compiling errgroup.Group
	objects := manifest.All[*v1alpha1.NodePolicy](s.input)
	compiling.Go(func() (err error) {
		policies, err = gate.Load(objects, options.Policies)
		return err
	})
	f, err := s.fleet(ctx, options.SchedulerNames)
	if err := cmp.Or(compiling.Wait(), err); err != nil {
		return nil, err
	}
	snapshot := f.Snapshot
	request := planner.Request{Pods: append(slices.Clip(f.Pending), f.Displaced...), Without: f.Deleting, Reason: v1alpha1.ReasonPendingPods}
	var today *Today
	if options.Repack {
		today, err = s.repack(ctx, &snapshot, &request, options.SchedulerNames)
		if err != nil {
			return nil, err
		}
	}
	if len(request.Pods) == 0 {
		s.note("the input has no pod that needs a place")
	}

	// The plans for comparison run at the same time as the real one.
	var withoutPolicies, withoutPerNodeLimits <-chan scaleup.Settled
	settle := func(snapshot scheduling.Snapshot) <-chan scaleup.Settled {
		return start(func() scaleup.Settled { return scaleup.Settle(snapshot, request, f.Spare) })
	}
	if len(policies.Policies()) > 0 {
		if options.Compare {
			withoutPolicies = settle(snapshot)
		}
		snapshot.Policies = policies
	}
	if unlimited, hasLimits := planner.WithoutPerNodeLimits(snapshot); hasLimits && options.Compare {
		withoutPerNodeLimits = settle(unlimited)
	}
	settled, err := await(ctx, settle(snapshot))
	if err != nil {
		return nil, err
	}
	for _, policy := range policies.Policies() {
		if warning := policy.Warning(); warning != "" {
			s.note("NodePolicy %s: %s", policy.Name, warning)
		}
	}
	s.noteStanding(settled)
	report := s.report(settled.Plan, today)
	report.WithoutPolicies = outcomeOf(ctx, withoutPolicies)
	report.WithoutPerNodeLimits = outcomeOf(ctx, withoutPerNodeLimits)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return report, nil
}

// outcomeOf waits for a plan and sums it up. It returns nil if no plan was started, or if ctx ends first.
func outcomeOf(ctx context.Context, started <-chan scaleup.Settled) *Outcome {
	if started == nil {
		return nil
	}
	plan, err := await(ctx, started)
	if err != nil {
		return nil
	}
	return &Outcome{Nodes: len(plan.Nodes), Unschedulable: refusedPods(plan.Plan), PricePerHour: rounded(plan.Price)}
}

// start plans in the background. The planner cannot be interrupted, so this is how Ctrl-C ends the command at once.
func start[T any](plan func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- plan() }()
	return done
}

func await[T any](ctx context.Context, done <-chan T) (T, error) {
	select {
	case plan := <-done:
		return plan, nil
	case <-ctx.Done():
		return *new(T), context.Cause(ctx)
	}
}

// fleet turns the input into the objects that a live cluster would have, and builds the fleet as the controller does.
func (s *session) fleet(ctx context.Context, schedulers []string) (*fleet.Fleet, error) {
	pools, err := s.pools(ctx)
	if err != nil {
		return nil, err
	}
	nodes, claims, err := s.nodesAndClaims(pools)
	if err != nil {
		return nil, err
	}
	countOwnReservedNodes(pools, claims)
	storage := newVolumes(s.input)
	pods, err := s.podsByNode(nodes, storage, schedulers)
	if err != nil {
		return nil, err
	}
	if len(storage.assumed) > 0 {
		s.note("storage that the input lacks is taken to be new EBS volumes, in any zone: %s", few(storage.assumed))
	}
	objects := fleet.Objects{
		Pools: pools, Claims: claims, Nodes: nodes, Pods: pods, DaemonPodsOmitted: true,
		DaemonSets: s.daemonSets(), VolumeClaims: storage.claims,
		CSINodes:        manifest.All[*storagev1.CSINode](s.input),
		Volumes:         manifest.All[*corev1.PersistentVolume](s.input),
		StorageClasses:  manifest.All[*storagev1.StorageClass](s.input),
		Namespaces:      manifest.All[*corev1.Namespace](s.input),
		LimitRanges:     manifest.All[*corev1.LimitRange](s.input),
		PriorityClasses: manifest.All[*schedulingv1.PriorityClass](s.input),
		RuntimeClasses:  manifest.All[*nodev1.RuntimeClass](s.input),
		Commitments:     manifest.All[*v1alpha1.Commitment](s.input),
		Buffers:         s.buffers(),
		Devices: dra.New(dra.Objects{
			Classes: manifest.All[*resourcev1.DeviceClass](s.input), Templates: manifest.All[*resourcev1.ResourceClaimTemplate](s.input),
			Claims: manifest.All[*resourcev1.ResourceClaim](s.input), Slices: manifest.All[*resourcev1.ResourceSlice](s.input),
			TaintRules: manifest.All[*resourcev1.DeviceTaintRule](s.input), Nodes: nodes,
		}),
	}
	booting := slices.DeleteFunc(slices.Clone(claims), kube.Initialized)
	env := fleet.Env{Now: takenAt(objects), SchedulerNames: schedulers, Catalog: s.catalog}
	s.noteCommitments(env.Now)
	return fleet.Build(objects, fleet.InFlight{Planned: fleet.PlannedBy(booting)}, env), nil
}
