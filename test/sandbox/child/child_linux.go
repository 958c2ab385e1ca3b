package child

import (
	"os/exec"
	"runtime"
	"sync"
	"syscall"
)

// Linux sends the parent-death signal when the starting thread ends, not the process. So every
// child is started from one thread that never ends.
var lastingThread = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

func startTied(cmd *exec.Cmd) error {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started := make(chan error)
	lastingThread() <- func() { started <- cmd.Start() }
	return <-started
}
