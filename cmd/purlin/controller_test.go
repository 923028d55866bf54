package main

import (
	"bytes"
	"strings"
	"testing"
)

func TestControllerRefusesBadSettingsByName(t *testing.T) {
	for want, c := range map[string]struct {
		args, variable, value string
	}{
		"--cluster-name (or PURLIN_CLUSTER_NAME) is required": {},
		"PURLIN_BATCH_IDLE":                {variable: "PURLIN_BATCH_IDLE", value: "soon"},
		"--batch-max (10s) is less than":   {args: "--batch-idle=1m", variable: "PURLIN_CLUSTER_NAME", value: "c"},
		"--handoff-hold is -1s":            {args: "--cluster-name=c --handoff-hold=-1s"},
		`--log-level is "loud"; use debug`: {args: "--cluster-name=c --log-level=loud", variable: "PURLIN_LOG_LEVEL", value: "info"},
		"unknown flag: --cluster-title":    {args: "--cluster-title=c"},
	} {
		t.Run(want, func(t *testing.T) {
			// Should a check let a setting through, the controller finds no cluster to start on.
			t.Setenv("PURLIN_KUBECONFIG", t.TempDir()+"/none")
			t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			t.Setenv("PURLIN_CLUSTER_NAME", "")
			if c.variable != "" {
				t.Setenv(c.variable, c.value)
			}
			var out, notes bytes.Buffer
			status := run(t.Context(), strings.Fields("controller "+c.args), nil, &out, &notes)
			if status != exitUsage || !strings.Contains(notes.String(), want) {
				t.Errorf("status %d: %s", status, &notes)
			}
		})
	}
}
