package stepfunctions

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/outbox"
)

// ChangeKind says what a Change is about.
type ChangeKind int

const (
	// StatusChanged is a start, a redrive or an end.
	StatusChanged ChangeKind = iota
	// StateEntered comes before a state runs.
	StateEntered
	// AttemptFailed is a Task's error, before any Retry or Catch.
	AttemptFailed
	// StateExited has the state's output.
	StateExited
)

// Change is something that happened to an execution.
type Change struct {
	Kind ChangeKind
	// Execution is as it stood then, without its States and History.
	Execution Execution
	// State is empty for StatusChanged.
	State Visit
}

// subscriber has its own queue, so that a slow one holds up no execution.
type subscriber = outbox.Outbox[Change]

// Subscribe calls receive with every later change, in order and under no lock, until cancel is called.
func (s *Service) Subscribe(receive func(Change)) (cancel func()) {
	sub := &subscriber{Receiver: receive}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, sub)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = slices.DeleteFunc(s.subscribers, func(other *subscriber) bool { return other == sub })
		sub.Close()
	}
}

// announce queues a change for each subscriber. The caller holds the lock.
func (s *Service) announce(e *execution, kind ChangeKind, visit Visit) {
	change := Change{Kind: kind, Execution: e.Execution, State: visit}
	change.Execution.States, change.Execution.History = nil, nil
	for _, sub := range s.subscribers {
		sub.Post(change)
	}
}

// announceStatus tells the subscribers and EventBridge. The caller holds the lock.
func (s *Service) announceStatus(e *execution) {
	s.announce(e, StatusChanged, Visit{})
	if s.opts.Emit != nil {
		go s.opts.Emit(statusEvent(&e.Execution))
	}
}

func statusEvent(e *Execution) []byte {
	detail := describe(e, func(t time.Time) any { return t.UnixMilli() })
	for _, field := range []string{"stopDate", "output", "outputDetails", "error", "cause", "redriveDate", "redriveStatusReason"} {
		if _, ok := detail[field]; !ok {
			detail[field] = nil // The event has null where the API leaves a field out.
		}
	}
	arn := strings.Split(e.ARN, ":")
	event, _ := json.Marshal(map[string]any{ // Strings and numbers always marshal.
		"version": "0", "id": newUUID(), "source": "aws.states", "detail-type": "Step Functions Execution Status Change",
		"region": arn[3], "account": arn[4], "time": time.Now().UTC().Format(time.RFC3339),
		"resources": []string{e.ARN}, "detail": detail,
	})
	return event
}

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
