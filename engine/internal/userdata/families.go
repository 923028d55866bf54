package userdata

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/lru"

	"purlin.dev/purlin/plugins"
	"purlin.dev/purlin/plugins/families"
	"purlin.dev/purlin/plugins/sdk"
)

const (
	// Compiling costs as much as about this many interpreted renders.
	compileAfterRuns = 40
	compileAfter     = time.Minute
)

// runner is a module, or the built-in families.
type runner interface {
	Run(context.Context, sdk.Request) (sdk.Response, error)
	Digest() string
}

// The built-in families never change, so a process loads each form of them once.
var (
	compiledFamilies    = sync.OnceValues(func() (*plugins.Module, error) { return plugins.LoadFamilies(context.Background(), false) })
	interpretedFamilies = sync.OnceValues(func() (*plugins.Module, error) { return plugins.LoadFamilies(context.Background(), true) })
)

// oneOffFamilies serves a command.
type oneOffFamilies struct{}

func (oneOffFamilies) Run(ctx context.Context, req sdk.Request) (sdk.Response, error) {
	return runLoaded(ctx, interpretedFamilies, req)
}

func (oneOffFamilies) Digest() string { return digestOf(interpretedFamilies) }

// digestOf gives the digest of the first form that loads. All forms have the same.
func digestOf(loads ...func() (*plugins.Module, error)) string {
	for _, load := range loads {
		if module, err := load(); err == nil {
			return module.Digest()
		}
	}
	return ""
}

func runLoaded(ctx context.Context, load func() (*plugins.Module, error), req sdk.Request) (sdk.Response, error) {
	module, err := load()
	if err != nil {
		return sdk.Response{}, err
	}
	return module.Run(ctx, req)
}

// tieredFamilies serves a controller. Compiling takes seconds of CPU, which the first launch should
// not wait for, so it starts with the interpreter. That needs ten times the memory, so it runs in a
// child process, which ends once the compiled form is ready.
type tieredFamilies struct {
	interpreter func() (*plugins.Module, error)
	runs        atomic.Int64
	compiled    atomic.Bool
}

func newTieredFamilies() *tieredFamilies {
	f := &tieredFamilies{}
	f.interpreter = sync.OnceValues(func() (*plugins.Module, error) {
		time.AfterFunc(compileAfter, f.compile)
		wasm, err := families.Module()
		if err != nil {
			return nil, err
		}
		return plugins.Load(context.Background(), wasm, plugins.Options{OneOff: true, Timeout: time.Minute})
	})
	return f
}

func (f *tieredFamilies) Run(ctx context.Context, req sdk.Request) (sdk.Response, error) {
	if f.runs.Add(1) == compileAfterRuns {
		go f.compile()
	}
	if !f.compiled.Load() {
		// Every failure is left to the compiled form, so that the outcome never depends on the tier.
		if response, err := runLoaded(ctx, f.interpreter, req); err == nil {
			return response, nil
		}
	}
	return runLoaded(ctx, compiledFamilies, req)
}

func (f *tieredFamilies) Digest() string { return digestOf(f.interpreter, compiledFamilies) }

func (f *tieredFamilies) compile() {
	if _, err := compiledFamilies(); err != nil {
		return
	}
	f.compiled.Store(true)
	if module, err := f.interpreter(); err == nil {
		module.Close()
	}
}

// declaringFamilies answers for every size of node with the first one's response. What a family
// declares depends on which settings the request has, and not on their values.
type declaringFamilies struct {
	runner
	cache *lru.Cache
}

func (d declaringFamilies) Run(ctx context.Context, req sdk.Request) (sdk.Response, error) {
	shape := req
	shape.Node.Kubelet = keysOf(req.Node.Kubelet)
	encoded, err := json.Marshal(shape)
	if err != nil {
		return sdk.Response{}, err
	}
	key := sha256.Sum256(encoded)
	if known, ok := d.cache.Get(key); ok {
		return known.(sdk.Response), nil
	}
	response, err := d.runner.Run(ctx, req)
	if err == nil {
		d.cache.Add(key, response)
	}
	return response, err
}

func keysOf(value any) map[string]any {
	entries, _ := value.(map[string]any)
	keys := map[string]any{}
	for key, inner := range entries {
		keys[key] = keysOf(inner)
	}
	return keys
}
