// Package simulate runs Purlin's real deciders against a cluster in memory, on a virtual clock. It plays everything
// around them: EC2, kubelet, kube-scheduler, the workload controllers and the Eviction API.
//
// Time jumps from one event to the next, so an hour of a small cluster takes milliseconds. The same input and seed
// always give the same run.
package simulate

import (
	"cmp"
	"container/heap"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"purlin.dev/purlin/engine/api/v1alpha1"
	"purlin.dev/purlin/engine/internal/decide/disruption"
	"purlin.dev/purlin/engine/internal/decide/drain"
	"purlin.dev/purlin/engine/internal/decide/explain"
	"purlin.dev/purlin/engine/internal/decide/move"
	"purlin.dev/purlin/engine/internal/decide/scaleup"
	"purlin.dev/purlin/engine/internal/decide/startup"
	"purlin.dev/purlin/engine/internal/model/backoff"
	"purlin.dev/purlin/engine/internal/model/blame"
	"purlin.dev/purlin/engine/internal/model/catalog"
	"purlin.dev/purlin/engine/internal/model/dra"
	"purlin.dev/purlin/engine/internal/model/fleet"
	"purlin.dev/purlin/engine/internal/model/kube"
	"purlin.dev/purlin/engine/internal/model/scheduling"
)

// settings are the simulated controller's flags, and how long things take in the simulated world.
type settings struct {
	scaleUp             scaleup.Settings
	disruption          disruption.Settings
	batchIdle, batchMax time.Duration

	minBoot, maxBoot   time.Duration
	podReady, podStops time.Duration
}

// defaultSettings has the same values as the controller's flags.
var defaultSettings = settings{
	scaleUp: scaleup.Settings{Patience: 3 * time.Minute, ReplanDelay: time.Minute},
	disruption: disruption.Settings{
		Interval: 5 * time.Second, PendingTimeout: 15 * time.Second, ReadyTimeout: 10 * time.Minute,
		RegistrationTimeout: 15 * time.Minute, InitializationTimeout: 15 * time.Minute, NotReadyTimeout: 15 * time.Minute,
	},
	batchIdle: time.Second, batchMax: 10 * time.Second,
	minBoot: 30 * time.Second, maxBoot: 45 * time.Second, podReady: 5 * time.Second, podStops: 5 * time.Second,
}

// faults lets a drill break parts of the simulated world. Each function may be nil.
type faults struct {
	// soldOut offerings cannot be launched.
	soldOut func(*scheduling.Offering) bool
	// neverJoins is asked when a machine would join, and neverReady when a pod on it would become Ready.
	neverJoins, neverReady func(*machine) bool
	// beforeRead runs before a node's pods are read past the cache, and writeError before each of Purlin's writes.
	beforeRead func()
	writeError func() error
}

// cluster is the simulated world, with Purlin in it. It is for one goroutine.
type cluster struct {
	settings
	faults
	now    time.Time
	random *rand.Rand
	timers timers

	catalog  *catalog.Catalog
	policies scheduling.Policies
	// objects holds the pools, the DaemonSets, and the kinds that never change by themselves.
	objects      fleet.Objects
	today        map[fleet.PoolType]todayRecord
	lastGood     map[string]*v1alpha1.LastGoodBoot
	machines     []*machine
	workloads    []*workload
	byKey        map[kube.WorkloadKey]*workload
	pdbs         []*pdb
	buffers      []*v1alpha1.CapacityBuffer
	podTemplates []*corev1.PodTemplate
	// deviceObjects are those that objects.Devices was made from.
	deviceObjects dra.Objects
	unbound       []*pod
	backoffs      backoff.Table
	shiftedZones  []string

	// What follows is work that is waiting for the present moment.
	staleWorkloads []*workload
	mustSchedule   bool
	// demandVersion rises whenever the pods that are wanted, or the pools, change.
	demandVersion int
	// nodesChanged is when a Node was last added or edited.
	nodesChanged time.Time

	controller
	history   history
	decisions decisionLog
}

// controller is all that Purlin's leader keeps in memory.
type controller struct {
	provisioner *scaleup.Provisioner
	batch       scaleup.Batch
	mover       *move.Mover
	handoff     startup.Handoff
	pacer       *drain.Pacer
	planned     map[string]string
	failures    []blame.Failure
	// These say when each loop runs next. The zero time means that the loop waits for an event.
	scaleUpAt, disruptAt, handoffAt time.Time
	// recheckAt is the time of the first scale-up round that is being skipped, or zero.
	recheckAt time.Time
	// moving is true while a move is under way, and changed is true if anything has happened since disruption last ran.
	moving, changed bool
}

func newCluster(settings settings, types *catalog.Catalog, seed uint64, start time.Time) *cluster {
	c := &cluster{
		settings: settings, now: start, random: rand.New(rand.NewPCG(seed, 0)), catalog: types,
		today: map[fleet.PoolType]todayRecord{}, lastGood: map[string]*v1alpha1.LastGoodBoot{}, byKey: map[kube.WorkloadKey]*workload{},
	}
	c.decisions = decisionLog{cluster: c, byName: map[string]*v1alpha1.Decision{}}
	c.history.start = start
	c.restart()
	return c
}

// restart replaces the controller by a new leader, which remembers nothing.
func (c *cluster) restart() {
	pacer := &drain.Pacer{}
	c.controller = controller{
		provisioner: scaleup.NewProvisioner(c.scaleUp, writer{c}, &c.decisions, explain.NoEvents{}, c.id),
		batch:       scaleup.Batch{Idle: c.batchIdle, Max: c.batchMax},
		mover: &move.Mover{
			Settings: c.disruption, Writer: writer{c}, Pacer: pacer, Decisions: &c.decisions, Events: explain.NoEvents{},
			Observer: &c.history, IDs: c.id, Parallel: 1,
		},
		handoff: startup.Handoff{Nominate: true},
		pacer:   pacer, planned: fleet.PlannedBy(c.Booting()),
		scaleUpAt: c.now, disruptAt: c.now, handoffAt: c.now,
	}
}

// id returns a random name suffix from the seeded source.
func (c *cluster) id(length int) string {
	const alphabet = "bcdfghjklmnpqrstvwxz2456789"
	id := make([]byte, length)
	for i := range id {
		id[i] = alphabet[c.random.IntN(len(alphabet))]
	}
	return string(id)
}

// runUntil lets time pass. It calls afterStep, unless that is nil, whenever the cluster has come to rest at one moment.
func (c *cluster) runUntil(ctx context.Context, end time.Time, afterStep func()) error {
	for ctx.Err() == nil {
		if err := c.step(ctx); err != nil {
			return err
		}
		if afterStep != nil {
			afterStep()
		}
		next := c.nextEvent()
		if !next.Before(end) {
			c.now = end
			return nil
		}
		if next.After(c.now) {
			c.now = next
		}
	}
	return context.Cause(ctx)
}

func (c *cluster) nextEvent() time.Time {
	if len(c.staleWorkloads) > 0 || c.mustSchedule {
		return c.now
	}
	next := c.disruptAt
	for _, at := range []time.Time{c.timers.next(), c.nextScaleUp(), c.handoffAt} {
		if !at.IsZero() && at.Before(next) {
			next = at
		}
	}
	return next
}

// step does all that is due now. Kubernetes reacts before each of Purlin's loops, since it is the quicker.
func (c *cluster) step(ctx context.Context) error {
	for len(c.timers.queue) > 0 && !c.timers.next().After(c.now) {
		heap.Pop(&c.timers).(timer).run(ctx)
	}
	c.syncLastGood(ctx)
	c.reconcileKubernetes()
	if c.isDue(c.handoffAt) {
		c.handOff()
		c.reconcileKubernetes()
	}
	var scaleUpErr, disruptErr error
	if c.isDue(c.nextScaleUp()) {
		scaleUpErr = c.runScaleUp(ctx)
	}
	if c.isDue(c.disruptAt) {
		disruptErr = c.runDisruption(ctx)
		c.reconcileKubernetes()
	}
	if c.policies != nil {
		return errors.Join(scaleUpErr, disruptErr, c.policies.TimedOut())
	}
	return errors.Join(scaleUpErr, disruptErr)
}

func (c *cluster) isDue(at time.Time) bool { return !at.IsZero() && !at.After(c.now) }

func (c *cluster) reconcileKubernetes() {
	for len(c.staleWorkloads) > 0 {
		w := c.staleWorkloads[0]
		c.staleWorkloads, w.stale = c.staleWorkloads[1:], false
		c.reconcile(w)
	}
	if c.mustSchedule {
		c.mustSchedule = false
		c.schedule()
	}
}

func (c *cluster) nextScaleUp() time.Time { return cmp.Or(c.batch.ClosesAt(), c.scaleUpAt) }

func (c *cluster) runScaleUp(ctx context.Context) error {
	c.batch.Close()
	c.recheckAt = time.Time{}
	deleting := func(m *machine) bool { return m.claim != nil && m.claim.DeletionTimestamp != nil }
	if len(c.unbound) == 0 && !slices.ContainsFunc(c.machines, deleting) && !c.keepsStandingCapacity() {
		c.planned, c.scaleUpAt = nil, time.Time{}
		return nil
	}
	f := c.fleet()
	result := c.provisioner.Decide(scaleup.Input{Fleet: f})
	err := c.provisioner.Apply(ctx, f, result)
	c.scaleUpAt = result.Next
	if onlyAwaitsBoots(f, result) {
		c.scaleUpAt, c.recheckAt = c.now.Add(scaleup.RecheckIdle), result.Next
	}
	return err
}

// onlyAwaitsBoots reports whether all that a round found to do is to leave pods on the booting nodes that they have.
// The controller's next few rounds would find the same, so the simulator skips them until something happens.
func onlyAwaitsBoots(f *fleet.Fleet, result scaleup.Result) bool {
	waiting := 0
	for _, assignment := range result.Plan.Existing {
		if node := f.Node(assignment.Node); node.Booting && node.Object == nil {
			waiting += len(assignment.Pods)
		}
	}
	return waiting > 0 && waiting == len(f.Pending) && len(result.Plan.Nodes)+len(f.Displaced)+len(f.Spare) == 0
}

// runDisruption makes one round. The controller makes them at a fixed pace, but a round that follows one in which
// nothing happened would find nothing to do. So the simulator skips ahead, to the next change or the time that was asked for.
func (c *cluster) runDisruption(ctx context.Context) error {
	c.changed = false
	outcome, err := c.mover.Round(ctx, c.fleet())
	c.moving, c.disruptAt = outcome.Busy, outcome.Next
	if c.moving && c.mover.NextSearch().After(c.disruptAt) {
		c.disruptAt = c.mover.NextSearch()
	}
	if c.changed || err != nil {
		c.touch()
	}
	return err
}

// touch notes that something has happened, and brings the next rounds forward to when the controller would make them.
func (c *cluster) touch() {
	c.changed = true
	if !c.recheckAt.IsZero() {
		for !c.recheckAt.After(c.now) {
			c.recheckAt = c.recheckAt.Add(scaleup.RecheckBusy)
		}
		c.scaleUpAt, c.recheckAt = c.recheckAt, time.Time{}
	}
	next := c.mover.NextSearch()
	if !next.After(c.now) {
		next = c.now.Add(c.disruption.Interval - c.now.Sub(next)%c.disruption.Interval)
	}
	if c.moving {
		next = c.now.Add(move.StepEvery)
	}
	if next.Before(c.disruptAt) {
		c.disruptAt = next
	}
}

// after runs a function once so much time has passed.
func (c *cluster) after(delay time.Duration, run func(context.Context)) {
	c.timers.serial++
	heap.Push(&c.timers, timer{c.now.Add(delay), c.timers.serial, run})
}

type timer struct {
	at time.Time
	// serial orders the timers that are due at the same time.
	serial int
	run    func(context.Context)
}

// timers is a heap, with the next timer first.
type timers struct {
	queue  []timer
	serial int
}

func (t *timers) next() time.Time {
	if len(t.queue) == 0 {
		return time.Time{}
	}
	return t.queue[0].at
}

func (t *timers) Len() int      { return len(t.queue) }
func (t *timers) Swap(i, j int) { t.queue[i], t.queue[j] = t.queue[j], t.queue[i] }
func (t *timers) Push(x any)    { t.queue = append(t.queue, x.(timer)) }
func (t *timers) Less(i, j int) bool {
	return cmp.Or(t.queue[i].at.Compare(t.queue[j].at), cmp.Compare(t.queue[i].serial, t.queue[j].serial)) < 0
}

func (t *timers) Pop() any {
	last := t.queue[len(t.queue)-1]
	t.queue = slices.Delete(t.queue, len(t.queue)-1, len(t.queue))
	return last
}
