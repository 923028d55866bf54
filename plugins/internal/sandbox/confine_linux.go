package sandbox

import (
	"fmt"
	"os"
	"syscall"
)

// confine has the kernel back the watchdog up: the process may map only so many more writable bytes,
// and is the first to go when the machine runs short. Where either is refused, the watchdog still holds.
func confine(more int64) {
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return
	}
	var other, dataPages int64
	if _, err := fmt.Sscan(string(statm), &other, &other, &other, &other, &other, &dataPages); err != nil || dataPages == 0 {
		return
	}
	limit := uint64(dataPages*int64(os.Getpagesize()) + more)
	_ = syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit})
}
