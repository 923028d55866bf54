package main

import (
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"purlin.dev/purlin/engine"
)

func newControllerCommand() *cobra.Command {
	var options engine.ControllerOptions
	command := &cobra.Command{
		Use:   "controller",
		Short: "Run the autoscaler against a cluster",
		Long: `Run the autoscaler against a cluster.

Each flag also has an environment variable: --cluster-name is PURLIN_CLUSTER_NAME.
The flag wins. AWS credentials and endpoints come from the SDK's usual settings.`,
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if err := flagsFromEnvironment(c.Flags()); err != nil {
				return err
			}
			if err := checkControllerFlags(c.Flags(), options); err != nil {
				return err
			}
			options.Version, options.LogOutput = buildVersion(), c.ErrOrStderr()
			// Most of the heap is the cache, which lives on, so Go's default would hold twice its size.
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(50)
			}
			return engine.RunController(c.Context(), options)
		},
	}
	addCoreFlags(command.Flags(), &options)
	addAWSFlags(command.Flags(), &options)
	addDisruptionFlags(command.Flags(), &options)
	addPolicyFlags(command.Flags(), &options)
	addUIFlags(command.Flags(), &options)
	return command
}

func addCoreFlags(flags *pflag.FlagSet, o *engine.ControllerOptions) {
	flags.StringVar(&o.ClusterName, "cluster-name", "", "name of the EKS cluster (required)")
	flags.StringVar(&o.ClusterEndpoint, "cluster-endpoint", "", "API server address that nodes join (default: the one EKS reports)")
	flags.StringVar(&o.Region, "region", "", "AWS region (default: the SDK's, such as AWS_REGION)")
	flags.StringVar(&o.CacheDir, "cache-dir", "", "private `folder` that keeps the compiled built-in families, which saves a restart some seconds of CPU")
	flags.StringVar(&o.CatalogFile, "catalog", "", "catalog `file` whose prices override AWS's and the embedded ones")
	flags.BoolVar(&o.Isolated, "isolated", false, "never call Pricing or IAM, which an isolated VPC cannot reach")
	flags.BoolVar(&o.Shadow, "shadow", false, "write only Decisions and status: launch, nominate and evict nothing")

	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: KUBECONFIG, else the pod's ServiceAccount)")
	flags.StringVar(&o.Namespace, "namespace", "", "Purlin's own namespace (default: the pod's, or the kubeconfig's)")
	flags.BoolVar(&o.LeaderElect, "leader-elect", true, "elect one replica to act")
	flags.DurationVar(&o.LeaseDuration, "lease-duration", 15*time.Second, "how long a silent leader keeps its lease")
	flags.StringVar(&o.MetricsAddress, "metrics-address", ":8080", `address of /metrics; "0" disables it`)
	flags.StringVar(&o.ProfileAddress, "profile-address", "", "address of Go's profiler, /debug/pprof; it asks for no token, so keep it on loopback")
	flags.StringVar(&o.HealthAddress, "health-address", ":8081", `address of /healthz and /readyz; "0" disables it`)
	flags.StringVar(&o.LogLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&o.LogFormat, "log-format", "json", "json or text")

	flags.StringSliceVar(&o.SchedulerNames, "scheduler-names", []string{"default-scheduler"}, "schedulers whose pending pods cause launches")
	flags.DurationVar(&o.BatchIdle, "batch-idle", time.Second, "plan once no pod has become pending for this long")
	flags.DurationVar(&o.BatchMax, "batch-max", 10*time.Second, "plan at the latest this long after a batch's first pod")
	flags.BoolVar(&o.Handoff, "handoff", true, "nominate pods to the nodes that were bought for them")
	flags.DurationVar(&o.HandoffHold, "handoff-hold", 0, "longest that a Ready node waits for others that its pods' spread or affinity needs")
	flags.DurationVar(&o.ReplanDelay, "replan-delay", time.Minute, "longest that a pod which lost its planned room waits for the rest of its plan's nodes before another is bought")
	flags.DurationVar(&o.SchedulerPatience, "scheduler-patience", 3*time.Minute, "how long kube-scheduler may refuse a pod its planned node before another is tried")

	flags.IntVar(&o.DecisionsKept, "decisions-kept", 2000, "how many Decisions are kept")
	flags.DurationVar(&o.DecisionsMaxAge, "decisions-max-age", 7*24*time.Hour, "how long a Decision is kept")
	flags.Float64Var(&o.DecisionsPerSecond, "decisions-per-second", 2, "most Decision writes a second")
}

func environmentName(flag string) string {
	return "PURLIN_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func flagsFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := environmentName(flag.Name)
		if value := os.Getenv(name); value != "" && !flag.Changed && err == nil {
			if setErr := flags.Set(flag.Name, value); setErr != nil {
				err = usagef("%s: %w", name, setErr)
			}
		}
	})
	return err
}

func checkControllerFlags(flags *pflag.FlagSet, o engine.ControllerOptions) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if kind := flag.Value.Type(); (kind == "duration" || kind == "int" || kind == "float64") && strings.HasPrefix(flag.Value.String(), "-") {
			err = usagef("--%s is %s; it cannot be negative", flag.Name, flag.Value)
		}
	})
	switch {
	case o.ClusterName == "":
		return usagef("--cluster-name (or PURLIN_CLUSTER_NAME) is required: the name of the EKS cluster")
	case o.BatchMax < o.BatchIdle:
		return usagef("--batch-max (%s) is less than --batch-idle (%s); raise it", o.BatchMax, o.BatchIdle)
	case o.LeaseDuration < time.Second:
		return usagef("--lease-duration is %s; it must be at least 1s", o.LeaseDuration)
	case !slices.Contains([]string{"debug", "info", "warn", "error"}, o.LogLevel):
		return usagef("--log-level is %q; use debug, info, warn or error", o.LogLevel)
	case o.LogFormat != "json" && o.LogFormat != "text":
		return usagef("--log-format is %q; use json or text", o.LogFormat)
	}
	return err
}
