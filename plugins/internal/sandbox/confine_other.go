//go:build !linux

package sandbox

// confine does nothing: only Linux enforces a limit on mapped memory, so the watchdog works alone.
func confine(int64) {}
