package planner

// Planner answers requests about one snapshot. It is for one goroutine at a time.
type Planner struct {
	snapshot Snapshot
}

// Prepare indexes a snapshot.
func Prepare(snapshot Snapshot) *Planner {
	return &Planner{snapshot: snapshot}
}

// Plan places the request's pods. Plans are independent: none changes what the next one sees.
func (p *Planner) Plan(request Request) Plan {
	return Plan{Unschedulable: []Refusal{{Group: Group{Pods: request.Pods}, Reason: "Unsupported", Message: "the search has not landed yet"}}}
}
