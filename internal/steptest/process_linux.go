package steptest

import "syscall"

// diesWithUs leaves no server behind a test binary that panics or times out.
func diesWithUs() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
