package sandbox

import (
	"context"
	"fmt"

	"github.com/tetratelabs/wazero/experimental"
)

// memoryGauge is a run's linear memory. A guest that is refused memory fails in its own way, usually
// with a bare trap, so the gauge remembers how large the memory grew.
type memoryGauge struct {
	limit uint64
	data  []byte
	size  uint64
}

func (g *memoryGauge) watch(ctx context.Context) context.Context {
	return experimental.WithMemoryAllocator(ctx, experimental.MemoryAllocatorFunc(
		func(_, _ uint64) experimental.LinearMemory { return g }))
}

// Reallocate doubles the capacity, so that growing page by page leaves little garbage.
func (g *memoryGauge) Reallocate(size uint64) []byte {
	if size > uint64(cap(g.data)) {
		g.data = append(make([]byte, 0, max(size, min(2*size, g.limit))), g.data...)
	}
	g.data, g.size = g.data[:size], size
	return g.data
}

func (g *memoryGauge) Free() { g.data = nil }

// explain adds the likely cause to the failure of a guest whose allocator could no longer double.
func (g *memoryGauge) explain(err error) error {
	if g.size <= g.limit/2 {
		return err
	}
	return fmt.Errorf("%w, having taken %d MiB of its memory limit of %d MiB", err, g.size/mib, g.limit/mib)
}
