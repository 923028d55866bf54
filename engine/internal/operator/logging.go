package operator

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

func setUpLogging(options Options) error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(options.LogLevel)); err != nil {
		return fmt.Errorf("log level %q is not debug, info, warn or error", options.LogLevel)
	}
	settings := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewJSONHandler(options.LogOutput, settings)
	if options.LogFormat == "text" {
		handler = slog.NewTextHandler(options.LogOutput, settings)
	}
	logger := logr.FromSlogHandler(quietStart{handler})
	log.SetLogger(logger)
	klog.SetLogger(logger)
	return nil
}

// routine are controller-runtime's lines for each controller and probe, some fifty to a start.
var routine = []string{
	"Starting EventSource", "Starting Controller", "Starting workers", "healthz check failed",
	"Shutdown signal received, waiting for all workers to finish", "All workers finished",
}

// quietStart logs the routine lines at debug level, so that a fault at start-up is on the first screen.
type quietStart struct{ slog.Handler }

func (q quietStart) Handle(ctx context.Context, record slog.Record) error {
	if record.Level == slog.LevelInfo && slices.Contains(routine, record.Message) && !q.Enabled(ctx, slog.LevelDebug) {
		return nil
	}
	return q.Handler.Handle(ctx, record)
}

func (q quietStart) WithAttrs(attrs []slog.Attr) slog.Handler {
	return quietStart{q.Handler.WithAttrs(attrs)}
}

func (q quietStart) WithGroup(name string) slog.Handler { return quietStart{q.Handler.WithGroup(name)} }
