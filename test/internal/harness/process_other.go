//go:build !linux

package harness

import "syscall"

// dieWithParent leaves the child in the parent's process group, where Ctrl-C reaches it. Only Linux can promise more.
func dieWithParent() *syscall.SysProcAttr { return nil }
