package policies

import (
	"crypto/sha256"
	"sync"
)

// key stands for the observed part of an input. It is a hash because annotations can run to hundreds of KiB.
type key [sha256.Size]byte

// memoGeneration is the number of entries after which a memo drops those that it has not used lately.
const memoGeneration = 32768

// memo is a bounded map that is safe for concurrent use. Its zero value is empty.
type memo[V any] struct {
	mu            sync.Mutex
	recent, older map[key]V
}

func (m *memo[V]) get(k key) (V, bool) {
	m.mu.Lock()
	value, recent := m.recent[k]
	old, older := m.older[k]
	m.mu.Unlock()
	if !recent && older {
		m.put(k, old)
		return old, true
	}
	return value, recent
}

func (m *memo[V]) put(k key, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.recent == nil || len(m.recent) >= memoGeneration {
		m.recent, m.older = map[key]V{}, m.recent
	}
	m.recent[k] = value
}
