//go:build !linux

package steptest

import "syscall"

// diesWithUs can do nothing here: only Linux ends a child with its parent.
func diesWithUs() *syscall.SysProcAttr { return nil }
