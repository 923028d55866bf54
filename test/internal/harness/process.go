package harness

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a child that can be killed and started again, with one log across its runs.
type Process struct {
	// LogPath is the file that has its stdout and stderr.
	LogPath string

	path      string
	args, env []string
	// mayExit keeps an end that nobody asked for from counting as a crash.
	mayExit bool

	mu   sync.Mutex
	run  *run
	runs int
}

type run struct {
	cmd     *exec.Cmd
	exited  chan struct{}
	stopped bool // by us
}

// Start starts the process unless it is running.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run.running() {
		return nil
	}
	log, err := os.OpenFile(p.LogPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	r := &run{cmd: exec.Command(p.path, p.args...), exited: make(chan struct{})}
	r.cmd.Env, r.cmd.Stdout, r.cmd.Stderr, r.cmd.SysProcAttr = p.env, log, log, dieWithParent()
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that thread is kept.
		runtime.LockOSThread()
		err := r.cmd.Start()
		started <- err
		if err == nil {
			_ = r.cmd.Wait()
			close(r.exited)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.run = r
	p.runs++
	return nil
}

func (p *Process) starts() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.runs
}

func (r *run) running() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// Running reports whether the process is alive.
func (p *Process) Running() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run.running()
}

// PID is that of the latest run.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run.cmd.Process.Pid
}

// Kill ends the process with no chance to clean up, and waits until it is gone.
func (p *Process) Kill() { _ = p.end(syscall.SIGKILL) }

// Stop asks the process to end as kubelet would, and returns an error unless it ends well within a minute.
func (p *Process) Stop() error { return p.end(syscall.SIGTERM) }

// Restart kills the process and starts it again.
func (p *Process) Restart() error {
	p.Kill()
	return p.Start()
}

func (p *Process) end(signal syscall.Signal) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.run
	if !r.running() {
		return nil
	}
	r.stopped = true
	_ = r.cmd.Process.Signal(signal)
	impatient := time.AfterFunc(time.Minute, func() { _ = r.cmd.Process.Kill() })
	defer impatient.Stop()
	<-r.exited
	if !r.cmd.ProcessState.Success() {
		return errors.New(r.cmd.ProcessState.String())
	}
	return nil
}

// Crashed returns an error if the process has ended without being asked to.
func (p *Process) Crashed() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run == nil || p.run.running() || p.run.stopped || p.mayExit {
		return nil
	}
	return fmt.Errorf("%s ended by itself (%s):\n%s", p.path, p.run.cmd.ProcessState, lastLines(p.Log(), 30))
}

// Log returns all that the process has written.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.LogPath)
	return string(log)
}

func lastLines(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(len(lines)-count, 0):], "\n")
}

// reservePort finds a free loopback port that stays ours between a process's runs. It lies below the range from which
// the kernel hands ports out, and holding its UDP twin keeps other harnesses off it.
func reservePort() (address string, hold io.Closer, err error) {
	for range 100 {
		address = fmt.Sprintf("127.0.0.1:%d", 15000+rand.IntN(15000))
		if hold, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", address); err == nil {
			return address, hold, probe.Close()
		}
		_ = hold.Close()
	}
	return "", nil, fmt.Errorf("finding a free port: %w", err)
}
