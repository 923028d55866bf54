package sandbox

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	workerName     = "purlin-plugin-sandbox"
	workerVariable = "PURLIN_PLUGIN_SANDBOX"

	// outOfMemory is also what the Go runtime says when the kernel refuses it memory.
	outOfMemory = "out of memory"
	// stackAllowance is what a run may take beside its linear memory.
	stackAllowance = 48 * mib
)

// A worker takes over here, and not in main, so that every program that can start one can also be one,
// test binaries included.
func init() {
	if len(os.Args) == 1 && os.Args[0] == workerName && os.Getenv(workerVariable) != "" {
		serve()
	}
}

// serve obeys orders until its parent closes stdin or dies.
func serve() {
	signal.Ignore(os.Interrupt) // Ctrl-C reaches the whole group, and is the parent's to handle.
	runtime.GOMAXPROCS(2)       // One for the guest, one for the watchdog.
	orders := make(chan order)
	go func() {
		for decoder := gob.NewDecoder(os.Stdin); ; {
			var o order
			if decoder.Decode(&o) != nil {
				os.Exit(0)
			}
			orders <- o
		}
	}()
	reports := reporter{gob.NewEncoder(os.Stdout)}

	load := <-orders
	config := load.Config
	// Growing linear memory holds the old copy beside the new.
	toRun := 2*config.Memory + stackAllowance
	// Loading a Go module peaks at about 15 times its size when compiled, and 25 times when interpreted.
	toLoad := 96*mib + 20*int64(len(load.Data))
	if config.Interpret {
		toLoad *= 2
	}
	confine(2 * (toLoad + toRun))

	var module *Local
	var err error
	withinMemory(toLoad, func() { module, err = NewLocal(context.Background(), load.Data, config) })
	reports.done(nil, err)
	for {
		debug.FreeOSMemory()
		run := <-orders
		var stdout []byte
		withinMemory(toRun, func() { stdout, err = module.Run(context.Background(), run.Data, reports) })
		reports.done(stdout, err)
	}
}

// withinMemory ends the process if work takes more than the allowance. Unlike a kernel limit, this
// works on every system.
func withinMemory(allowance int64, work func()) {
	base := memoryInUse()
	debug.SetMemoryLimit(base + allowance*2/3)
	done := make(chan struct{})
	defer close(done)
	go func() {
		tick := time.NewTicker(2 * time.Millisecond)
		defer tick.Stop()
		for memoryInUse() <= base+allowance {
			select {
			case <-tick.C:
			case <-done:
				return
			}
		}
		fmt.Fprintln(os.Stderr, outOfMemory)
		os.Exit(2)
	}()
	work()
}

func memoryInUse() int64 {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64() - samples[2].Value.Uint64())
}

// reporter sends the guest's stderr as it is written, so that the parent has it even if it kills the worker.
type reporter struct{ *gob.Encoder }

func (r reporter) Write(p []byte) (int, error) { return len(p), r.Encode(report{Data: p}) }

func (r reporter) done(stdout []byte, err error) {
	outcome := report{Done: true, Data: stdout, Timeout: errors.Is(err, ErrTimeout)}
	if err != nil {
		outcome.Error = err.Error()
	}
	if r.Encode(outcome) != nil {
		os.Exit(0)
	}
}
