package policies

import (
	"errors"
	"sync"
	"time"
)

const (
	// restPeriod is how long a policy that keeps running out of time fails at once instead. A plan asks thousands of
	// questions, and would never end if each waited for its own deadline.
	restPeriod = 10 * time.Second
	// strikes is how many evaluations must run out of time, each soon after the last, to start a rest.
	strikes = 3
)

// rest is a period in which evaluations fail with the error that began it.
type rest struct {
	err   error
	until time.Time
}

func (r *rest) check() error {
	if r != nil && time.Now().Before(r.until) {
		return r.err
	}
	return nil
}

// breaker rests a policy that keeps running out of time. Its zero value is ready.
type breaker struct {
	mu       sync.Mutex
	count    int
	lastLate time.Time
	resting  *rest
}

func (b *breaker) check() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.resting.check()
}

func (b *breaker) note(err error) {
	if !errors.Is(err, ErrDeadline) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if now.Sub(b.lastLate) > restPeriod {
		b.count = 0
	}
	b.lastLate = now
	if b.count++; b.count >= strikes {
		b.resting = &rest{err, now.Add(restPeriod)}
	}
}
