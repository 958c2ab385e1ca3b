// Package child starts processes that do not outlive the sandbox, even when it is killed.
package child

import (
	"os/exec"
	"syscall"
)

// Start starts cmd so that it dies with this process. The caller still waits for it.
//
// The child gets a process group of its own, so that Ctrl-C reaches only the parent, which then
// stops its children in order.
func Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	return startTied(cmd)
}
