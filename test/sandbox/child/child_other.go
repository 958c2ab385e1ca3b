//go:build !linux

package child

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
)

// watchdog kills the process $2 once the process $1 is gone, and ends when either is.
const watchdog = `while kill -0 "$2"; do kill -0 "$1" || { kill -9 "$2"; exit; }; sleep 1; done`

// Only Linux has a parent-death signal. Elsewhere a shell keeps watch.
func startTied(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	watch := exec.Command("/bin/sh", "-c", watchdog, "sh", strconv.Itoa(os.Getpid()), strconv.Itoa(cmd.Process.Pid))
	watch.SysProcAttr = cmd.SysProcAttr
	if err := watch.Start(); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return fmt.Errorf("start the watchdog: %w", err)
	}
	go func() { _ = watch.Wait() }()
	return nil
}
