package harness

import "syscall"

// dieWithParent also gives the child a process group of its own, so that Ctrl-C reaches the parent alone.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
