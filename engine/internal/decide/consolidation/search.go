// Package consolidation searches a snapshot for nodes whose pods fit elsewhere, or on cheaper nodes.
// Like the planner it is pure, and bounded by work.
package consolidation

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"purlin.dev/purlin/engine/internal/decide/planner"
)

const (
	// A trial is one set of nodes whose removal is planned. Its work is trialWork plus its number of pods. Every search
	// spends leadWork on the most promising trials. It spends restWork on the others, starting where the last one stopped.
	trialWork = 10
	leadWork  = 2500
	restWork  = 2500
	// chooseWork bounds, in Scenario.Work, the second stage: each move is planned in full on top of the earlier ones.
	chooseWork = 60_000
	maxRivals  = 4
	// manyPods is the number of pods from which a node is worth noting in Result.TooTight. Finding that a move is too
	// tight takes up to five full plans, which come to milliseconds for ten pods and to most of a second for a hundred.
	manyPods = 40
)

// Problem is the input of one search.
type Problem struct {
	// Scenario gains the moves that are found.
	Scenario   *Scenario
	Candidates []*Candidate
	// Allowed is how many more nodes may go, by pool.
	Allowed map[string]int
	// AboveMinimum is how many nodes each pool has beyond its minNodes, and is updated. Other pools have no entry.
	AboveMinimum map[string]int
	// Busy holds the pools in which pods are being moved, and gains those of the moves that are found. A replacement is
	// the emptiest node, so kube-scheduler would give it any other move's pods: it is launched only in a pool that is
	// not busy, and no other move starts beside it.
	Busy map[string]bool
	// Admit is the final check of each move, and may remove some of its alternatives. It returns why the move cannot be
	// made. If it returns a zero Appraisal, the move is made. It may be nil.
	Admit func(*planner.Plan) Appraisal
	// Pass carries the search on from the previous one, and is updated.
	Pass *Pass
}

// Pass records how far a run of searches has got through all the trials. In a large cluster one search has the work for
// only some of them. The zero value is the start of a pass.
type Pass struct {
	cursor int
	// rejected holds the trials that looked good in a quick plan and failed in a full one. They are not tried again in
	// this pass, so that the next best get their turn.
	rejected map[string]Appraisal
}

// AtStart reports whether the next search begins a pass.
func (p *Pass) AtStart() bool { return p.cursor == 0 && len(p.rejected) == 0 }

// Appraisal is what came of trying one node alone.
type Appraisal struct {
	// Reason and Message say why the node is worth keeping. They are empty if it is not.
	Reason, Message string
	// Saving is in instance prices per hour.
	Saving float64
}

// Result is the outcome of one search.
type Result struct {
	// Moves can all be made at once. The one that saves most for its disturbance is first.
	Moves []*Move
	// Appraisals holds the candidates that this search reached, by name.
	Appraisals map[string]Appraisal
	// TooTight names the nodes of many pods for which no replacement was both cheap enough and loose enough.
	TooTight []string
	// PassEnded is true if the search reached the last trial.
	PassEnded bool
	// FirstDue estimates how soon patience will allow a move that it now holds back. It is zero if it holds none back.
	FirstDue time.Duration
}

// noteDue takes one move's appraisal into FirstDue.
func (r *Result) noteDue(move *Move, appraisal Appraisal) {
	if appraisal.Reason != ReasonPatience || slices.ContainsFunc(move.Sources, func(c *Candidate) bool { return c.Held }) {
		return
	}
	if wait := move.dueIn(appraisal.Saving); r.FirstDue == 0 || wait < r.FirstDue {
		r.FirstDue = wait
	}
}

// noteTooTight takes a rejected trial into TooTight. Of several nodes, the one with the most pods is taken to be the cause.
func (r *Result) noteTooTight(trial *Move, why Appraisal) {
	fullest := slices.MaxFunc(trial.Sources, func(a, b *Candidate) int { return len(a.Movable) - len(b.Movable) })
	if why == tooTight(why.Saving) && len(trial.Plan.Nodes) > 0 && len(fullest.Movable) >= manyPods {
		r.TooTight = append(r.TooTight, fullest.Name)
	}
}

// Search returns the moves to make now.
func Search(p Problem) Result {
	result := Result{Appraisals: map[string]Appraisal{}}
	for _, c := range p.Candidates {
		if p.trustsRecent(c) {
			result.Appraisals[c.Name] = *c.Recent
			result.noteDue(&Move{Sources: []*Candidate{c}}, *c.Recent)
		}
	}
	var worthwhile []*Move
	try := func(trials [][]*Candidate, work int) (tried int) {
		for ; tried < len(trials) && work > 0; tried++ {
			move := &Move{Sources: trials[tried]}
			appraisal, rejected := p.Pass.rejected[move.key()]
			if !rejected {
				appraisal = p.keepingMinimums(move, move.appraise(p.Scenario, true))
				result.noteDue(move, appraisal)
			}
			if appraisal.Reason == "" && move.latelyTooTight() {
				appraisal = tooTight(appraisal.Saving)
			}
			if len(move.Sources) == 1 {
				result.Appraisals[move.Sources[0].Name] = appraisal
			}
			if appraisal.Reason == "" && p.affords(move.Sources, nil) {
				worthwhile = append(worthwhile, move)
			}
			work -= trialWork + len(move.Pods())
		}
		return tried
	}
	trials := p.trials()
	start := min(max(try(trials, leadWork), p.Pass.cursor), len(trials))
	end := start + try(trials[start:], restWork)
	slices.SortStableFunc(worthwhile, func(a, b *Move) int { return cmp.Compare(b.merit(), a.merit()) })
	finished := p.choose(worthwhile, &result)
	result.PassEnded = finished && end == len(trials)
	switch {
	case result.PassEnded:
		*p.Pass = Pass{}
	case finished:
		p.Pass.cursor = end
	}
	return result
}

// choose takes moves in order of merit, as long as each is still worth making after those before it.
// It returns false if it ran out of work.
func (p *Problem) choose(worthwhile []*Move, result *Result) (finished bool) {
	var going []*Candidate
	limit := p.Scenario.Work() + chooseWork
	for i, trial := range worthwhile {
		taken := slices.ContainsFunc(trial.Sources, func(c *Candidate) bool { return p.Scenario.Awaits(c.Name) || slices.Contains(going, c) })
		if taken || !p.affords(trial.Sources, going) || p.crowds(trial) {
			continue
		}
		if p.Scenario.Work() > limit {
			return false
		}
		move := &Move{Sources: trial.Sources, Rivals: worthwhile[i+1 : min(i+1+maxRivals, len(worthwhile))]}
		appraisal := p.keepingMinimums(move, move.complete(p.Scenario))
		// A move that earlier ones have taken room from can wait for the next search, which may find a better one.
		if len(going) > 0 && (appraisal.Reason != "" || move.merit() < 0.8*trial.merit()) || appraisal.Reason == "" && p.crowds(move) {
			continue
		}
		if appraisal.Reason == "" && p.Admit != nil {
			appraisal = p.Admit(&move.Plan)
			appraisal.Saving = move.Saving()
		}
		if appraisal.Reason != "" {
			p.reject(move, appraisal, result)
			result.noteTooTight(trial, appraisal)
			continue
		}
		p.Scenario.Apply(move.Names(), move.Plan)
		p.countShrinking(move)
		result.Moves, going = append(result.Moves, move), append(going, move.Sources...)
		for _, source := range move.Sources {
			p.Busy[source.Pool] = true
			if len(move.Plan.Nodes) > 0 {
				p.Allowed[source.Pool] = 0
			}
		}
	}
	return true
}

// crowds reports whether a move would launch nodes while pods of one of its pools are being moved.
func (p *Problem) crowds(move *Move) bool {
	return len(move.Plan.Nodes) > 0 && slices.ContainsFunc(move.Sources, func(c *Candidate) bool { return p.Busy[c.Pool] })
}

func (p *Problem) reject(move *Move, why Appraisal, result *Result) {
	if p.Pass.rejected == nil {
		p.Pass.rejected = map[string]Appraisal{}
	}
	p.Pass.rejected[move.key()] = why
	if len(move.Sources) == 1 {
		result.Appraisals[move.Sources[0].Name] = why
	}
}

func (m *Move) key() string { return strings.Join(m.Names(), " ") }

// affords reports whether some nodes may go together with those that are going already.
func (p *Problem) affords(sources, going []*Candidate) bool {
	perPool, exclusive := map[string]int{}, 0
	for _, c := range slices.Concat(sources, going) {
		if c.Exclusive {
			exclusive++
		}
		perPool[c.Pool]++
	}
	return exclusive <= 1 && !slices.ContainsFunc(sources, func(c *Candidate) bool { return c.Held || perPool[c.Pool] > p.Allowed[c.Pool] })
}
