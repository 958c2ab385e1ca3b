package account

import (
	"encoding/json"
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
	a.events.Post(event)
}
