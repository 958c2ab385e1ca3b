package soak

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fewestAtOnce run however busy the machine is.
	fewestAtOnce = 6
	// startGap lets the load of one drain show before the next is let in.
	startGap = 500 * time.Millisecond
	// enoughCore is the share of a core that a busy thread must get for another drain to start.
	enoughCore = 0.6
)

// runAll runs count drains, as many at a time as the machine has room for. A starved control plane
// is no passing fault: its nodes turn unreachable and its pods never exit, whatever the stack does.
func runAll(count, most int, drain func(i int)) {
	var all sync.WaitGroup
	var running atomic.Int64
	hasRoom := func() bool {
		now := int(running.Load())
		return now < most && (now < fewestAtOnce || coreShare() >= enoughCore)
	}
	for i := 0; i < count; time.Sleep(startGap) {
		if hasRoom() {
			running.Add(1)
			next := i
			all.Go(func() {
				defer running.Add(-1)
				drain(next)
			})
			i++
		}
	}
	all.Wait()
}

// coreShare spins for a moment, and returns how much of that moment it was running. Unlike the load
// average, that is not a minute behind, and can be had on any system.
func coreShare() float64 {
	const moment, descheduled = 40 * time.Millisecond, 200 * time.Microsecond
	var ran time.Duration
	began := time.Now()
	last := began
	for last.Sub(began) < moment {
		now := time.Now()
		if step := now.Sub(last); step < descheduled {
			ran += step
		}
		last = now
	}
	return float64(ran) / float64(last.Sub(began))
}
