package main

import (
	"bufio"
	"fmt"
	"runtime"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"purlin.dev/purlin/engine"
	"purlin.dev/purlin/ui"
)

type planFlags struct {
	sourceFlags
	options engine.PlanOptions
	output  string
	serve   bool
	address string
}

func newPlanCommand() *cobra.Command {
	var f planFlags
	command := &cobra.Command{
		Use:   "plan -f PATH...",
		Short: "Choose the cheapest nodes for some manifests, with no cluster and no AWS account",
		Long: `Choose the cheapest nodes for the pods in some manifests, with no cluster and no AWS account.

It reads Purlin's and Karpenter's resources, Pods, workloads, DaemonSets, Nodes, volumes and
whatever else affects scheduling. The exit status is 3 when some pods are unschedulable.`,
		Example: `  purlin plan -f examples/quickstart.yaml
  helm template shop ./chart | purlin plan -f - -f pools/
  purlin snapshot > cluster.json && purlin plan -f cluster.json --repack`,
		RunE: func(c *cobra.Command, _ []string) error { return f.run(c) },
	}
	f.addTo(command)
	flags := command.Flags()
	flags.StringArrayVar(&f.options.Policies, "policy", nil, "a policy in a `FILE.rego`, beside the input's NodePolicy objects (repeatable)")
	flags.StringVarP(&f.output, "output", "o", "table", "the `FORMAT`: table, wide (a row for every node) or json")
	flags.BoolVar(&f.options.Repack, "repack", false, "plan a fresh fleet for the pods on the input's nodes too, and show today's price beside it")
	flags.BoolVar(&f.options.Compare, "compare", false, "also show the price without the policies, and without perNode limits (default: in tables, not in JSON)")
	flags.BoolVar(&f.serve, "serve", false, "also show the plan in the web UI, until interrupted")
	flags.StringVar(&f.address, "address", "127.0.0.1:8082", "the loopback `HOST:PORT` on which --serve listens; port 0 picks a free one")
	flags.StringSliceVar(&f.options.SchedulerNames, "scheduler-names", []string{"default-scheduler"}, "schedulers whose pods are planned")
	return command
}

func (f *planFlags) run(c *cobra.Command) (err error) {
	if f.output != "table" && f.output != "wide" && f.output != "json" {
		return usagef("--output is %q; it must be table, wide or json", f.output)
	}
	f.options.Source, err = f.source(c)
	if err != nil {
		return err
	}
	if c.Flags().Changed("address") && !f.serve {
		return usagef("--address needs --serve")
	}
	if !c.Flags().Changed("compare") {
		f.options.Compare = f.output != "json"
	}
	// With a small heap, a short plan spends much of its time in garbage collection. This ballast delays the first
	// collection. It is never written to, so it takes no real memory.
	ballast := make([]byte, 64<<20)
	report, err := engine.Plan(c.Context(), f.options)
	runtime.KeepAlive(ballast)
	if err != nil {
		return err
	}
	printNotes(c.ErrOrStderr(), report.Notes)
	if err := f.print(c, report); err != nil {
		return err
	}
	if f.serve {
		return f.servePlan(c, report)
	}
	if len(report.Unschedulable) > 0 {
		return errUnschedulable
	}
	return nil
}

func (f *planFlags) servePlan(c *cobra.Command, report *engine.PlanReport) error {
	server, err := ui.Listen(ui.Options{Address: f.address})
	if err != nil {
		return fmt.Errorf("%w; choose another with --address", err)
	}
	fmt.Fprintf(c.ErrOrStderr(), "The plan is at %s (Ctrl-C stops).\n", server.URL())
	return server.Serve(c.Context(), ui.PlanSource(report.Decisions(time.Now())).WithNotes(report.Notes))
}

func (f *planFlags) print(c *cobra.Command, report *engine.PlanReport) error {
	out := bufio.NewWriterSize(c.OutOrStdout(), 64<<10)
	if f.output != "json" {
		printPlan(out, report, f.output == "wide")
		return out.Flush()
	}
	if err := json.MarshalWrite(out, report, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true)); err != nil {
		return err
	}
	fmt.Fprintln(out)
	return out.Flush()
}
