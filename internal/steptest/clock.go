package steptest

import (
	"slices"
	"sync"
	"time"
)

// Clock stands still until the test moves it, or until a function waits, which makes it jump.
type Clock struct {
	mu     sync.Mutex
	now    time.Time
	held   bool
	timers []timer
	// waiting is closed when a function first waits on the held clock.
	waiting chan struct{}
}

type timer struct {
	at   time.Time
	ring chan time.Time
}

// Now implements lambdaenv.Clock.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

// After implements lambdaenv.Clock. Unless the clock is held, it jumps to the end of the wait.
func (c *Clock) After(wait time.Duration) <-chan time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := timer{c.now.Add(max(wait, 0)), make(chan time.Time, 1)}
	c.timers = append(c.timers, next)
	if !c.held {
		c.now = next.at
	} else if c.waiting != nil {
		close(c.waiting)
		c.waiting = nil
	}
	c.ring()
	return next.ring
}

// Advance moves the clock forward, and ends the waits that are then over.
func (c *Clock) Advance(by time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(by)
	c.ring()
}

// Hold stops the jumps, and returns a channel that is closed when a function next waits. A step that
// waits for the API server needs a held clock: one that jumped would race with the server's answer.
func (c *Clock) Hold() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held, c.waiting = true, make(chan struct{})
	return c.waiting
}

func (c *Clock) ring() {
	c.timers = slices.DeleteFunc(c.timers, func(t timer) bool {
		if t.at.After(c.now) {
			return false
		}
		t.ring <- c.now
		return true
	})
}
