package main

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"purlin.dev/purlin/test/internal/harness"
)

// With this variable set, the test binary is the demo.
const asDemo = "RUN_AS_DEMO"

func TestMain(m *testing.M) {
	if os.Getenv(asDemo) != "" {
		main()
		return
	}
	m.Run()
}

func TestPodsRunNodesGoAndCtrlCLeavesNothing(t *testing.T) {
	harness.TouchSources()
	binary, err := harness.Binary()
	if err != nil {
		t.Fatal(err)
	}
	scratch := t.TempDir()
	demo := exec.CommandContext(t.Context(), os.Args[0], "-purlin", binary, "-pause", "1s")
	demo.Env, demo.Stderr = append(os.Environ(), asDemo+"=1", "TMPDIR="+scratch), os.Stderr
	stdout, err := demo.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}

	var story strings.Builder
	lines := bufio.NewScanner(stdout)
	// The first run also builds the control plane.
	impatient := time.AfterFunc(10*harness.Patience, func() { _ = demo.Process.Kill() })
	defer impatient.Stop()
	await := func(pattern string) []string {
		for lines.Scan() && !strings.Contains(lines.Text(), "did not play out") {
			story.WriteString(lines.Text() + "\n")
			if found := regexp.MustCompile(pattern).FindStringSubmatch(lines.Text()); found != nil {
				return found
			}
		}
		t.Fatalf("the demo never said %q:\n%s%s", pattern, &story, lines.Text())
		return nil
	}
	ui := await(`UI: +(\S+)`)[1]
	kubeconfig := await(`export KUBECONFIG=(\S+)`)[1]
	for _, pattern := range []string{`web: 24 Running`, `report: . Pending`, `report: 2 Running`, `report: none`, `node .* is gone`} {
		await(pattern)
	}
	if page, err := harness.Fetch(t.Context(), ui+"/decisions"); err != nil || !strings.Contains(page, "report") {
		t.Errorf("the UI does not show the report's Decision: %v", err)
	}
	if _, err := os.Stat(kubeconfig); err != nil {
		t.Error(err)
	}

	if err := demo.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	await("^Stopped")
	if err := demo.Wait(); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left on disk: %v", left)
	}
	if _, err := harness.Fetch(t.Context(), ui); err == nil {
		t.Error("Purlin still answers")
	}
	// Each part of the control plane has a path under scratch among its arguments.
	commandLines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commandLines {
		if line, _ := os.ReadFile(path); bytes.Contains(line, []byte(scratch)) {
			t.Errorf("left running: %q", line)
		}
	}
}
