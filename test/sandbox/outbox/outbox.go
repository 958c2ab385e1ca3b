// Package outbox delivers a stand-in's news in order, without holding the stand-in up.
package outbox

import "sync"

// Outbox hands values to a receiver in order, on a goroutine of its own, so that the receiver may
// call back into the sender.
type Outbox[T any] struct {
	// Receiver may be nil, and then values are dropped.
	Receiver func(T)

	mu                 sync.Mutex
	pending            []T
	delivering, closed bool
}

// Post queues a value, and never waits for the receiver.
func (o *Outbox[T]) Post(value T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.Receiver == nil || o.closed {
		return
	}
	o.pending = append(o.pending, value)
	if !o.delivering {
		o.delivering = true
		go o.deliver()
	}
}

func (o *Outbox[T]) deliver() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.pending) > 0 {
		value := o.pending[0]
		o.pending = o.pending[1:]
		o.mu.Unlock()
		o.Receiver(value)
		o.mu.Lock()
	}
	o.delivering = false
}

// Close drops what is queued, and all later values.
func (o *Outbox[T]) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.pending = true, nil
}
