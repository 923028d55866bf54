package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// watchMemory follows the resident memory of a process and its children. The function that it returns ends the watch,
// and gives the peak in MiB. Children run the same binary, so only their own pages are added.
func watchMemory(ctx context.Context, pid int) (peakMiB func() float64) {
	ctx, cancel := context.WithCancel(ctx)
	peak := make(chan float64, 1)
	go func() {
		most, process := 0.0, strconv.Itoa(pid)
		wait.UntilWithContext(ctx, func(context.Context) {
			sum := statusMiB(process, "VmRSS")
			for _, child := range childrenOf(process) {
				sum += statusMiB(child, "RssAnon")
			}
			most = max(most, sum)
		}, 100*time.Millisecond)
		peak <- max(most, statusMiB(process, "VmHWM"))
	}()
	return func() float64 {
		cancel()
		return <-peak
	}
}

func childrenOf(pid string) (children []string) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%s/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list) // A thread may have ended.
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}

// statusMiB is zero for a process that has ended.
func statusMiB(pid, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%s/status", pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib / 1024
}
