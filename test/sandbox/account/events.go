package account

import (
	"encoding/json"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// emit puts an event on the bus. Resources is a list, except in the one event where AWS documents a
// bare string.
func (a *Account) emit(source, detailType string, at time.Time, resources any, detail wire.Object) {
	for key, value := range detail {
		if value == nil {
			delete(detail, key)
		}
	}
	id := newUUID()
	a.emitted[id] = true
	// Events hold nothing that JSON cannot express.
	event, _ := json.Marshal(wire.Object{
		"version":     "0",
		"id":          id,
		"detail-type": detailType,
		"source":      source,
		"account":     ID,
		"time":        at.UTC().Format(time.RFC3339),
		"region":      Region,
		"resources":   resources,
		"detail":      detail,
	})
	a.events.post(event)
}

// outbox hands values to a receiver in order, on a goroutine of its own, so that the receiver may
// call back into the account.
type outbox[T any] struct {
	receiver func(T)

	mu                 sync.Mutex
	pending            []T
	delivering, closed bool
}

func (o *outbox[T]) post(value T) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.receiver == nil || o.closed {
		return
	}
	o.pending = append(o.pending, value)
	if !o.delivering {
		o.delivering = true
		go o.deliver()
	}
}

func (o *outbox[T]) deliver() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.pending) > 0 {
		value := o.pending[0]
		o.pending = o.pending[1:]
		o.mu.Unlock()
		o.receiver(value)
		o.mu.Lock()
	}
	o.delivering = false
}

func (o *outbox[T]) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.pending = true, nil
}
