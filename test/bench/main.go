// Bench measures Purlin, prints each figure beside its target, and fails when one is missed. `make bench` builds what
// it needs and runs it from the root of the clone.
//
//	go run ./test/bench [FLAG...] [SECTION...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// section is one group of figures. Each has a file of its own, which registers it.
type section struct {
	name, about string
	run         func(context.Context, *report) error
}

var sections []section

func register(name, about string, run func(context.Context, *report) error) {
	sections = append(sections, section{name, about, run})
}

var batchTrace = flag.String("batch-trace", os.Getenv("PURLIN_BATCH_TRACE"),
	"a workload `file` made from Alibaba's cluster trace, which is measured only when given (env PURLIN_BATCH_TRACE)")

func main() {
	flag.Usage = usage
	flag.Parse()
	chosen := sections
	if flag.NArg() > 0 {
		chosen = nil
	}
	for _, name := range flag.Args() {
		at := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		if at < 0 {
			fmt.Fprintf(os.Stderr, "bench: there is no section %q\n", name)
			usage()
			os.Exit(2)
		}
		chosen = append(chosen, sections[at])
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(chosen) == 1 {
		err = runSection(ctx, chosen[0])
	} else {
		err = runApart(ctx, chosen)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func usage() {
	fmt.Fprintln(os.Stderr, "usage: go run ./test/bench [FLAG...] [SECTION...]\n\nSections (by default, all):")
	for _, s := range sections {
		fmt.Fprintf(os.Stderr, "  %-14s %s\n", s.name, s.about)
	}
	fmt.Fprintln(os.Stderr, "\nFlags:")
	flag.PrintDefaults()
}

func runSection(ctx context.Context, s section) error {
	dir, err := os.MkdirTemp("", "purlin-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Printf("\n%s: %s\n", s.name, s.about)
	r := &report{dir: dir}
	if err := s.run(ctx, r); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	if len(r.missed) > 0 {
		return fmt.Errorf("%s missed its target for: %s", s.name, strings.Join(r.missed, "; "))
	}
	return nil
}

// runApart gives each section a process. On Linux a child's peak memory starts from its parent's, so one section's
// heap would show in the next one's figures.
func runApart(ctx context.Context, chosen []section) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	flags := os.Args[1 : len(os.Args)-flag.NArg()]
	var failed []string
	for _, s := range chosen {
		cmd := exec.CommandContext(ctx, self, append(slices.Clip(flags), s.name)...)
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdout, os.Stderr, time.Minute
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		if cmd.Run() != nil {
			failed = append(failed, s.name)
		}
	}
	if len(failed) > 0 {
		return errors.New("these sections failed: " + strings.Join(failed, ", "))
	}
	return nil
}
