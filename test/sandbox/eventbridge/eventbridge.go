// Package eventbridge stands in for the default event bus: rules with patterns or rate schedules,
// whose targets are Lambda functions and state machines.
package eventbridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
)

// Principal is the name under which EventBridge calls other services.
const Principal = "events.amazonaws.com"

// Lambda is what the bus needs of Lambda.
type Lambda interface {
	Permits(function, principal, sourceARN string) bool
	InvokeAsync(function string, payload []byte) (done <-chan struct{}, err error)
}

// StateMachines is what the bus needs of Step Functions.
type StateMachines interface {
	Start(stateMachineARN, name, input string) (executionARN string, err error)
}

// Options configure a Bus.
type Options struct {
	Lambda        Lambda
	StateMachines StateMachines
	// Account is needed only to serve the API, and to judge a target's role.
	Account Account
	// DeadLetter, if set, receives an event that a rule could not deliver, provided that the
	// queue's policy admits the rule.
	DeadLetter func(queueARN, ruleARN, body string, attributes map[string]string)
	// ClockOff keeps schedules from firing, except through FireSchedules.
	ClockOff bool
}

// Rule has a pattern, a schedule, or both.
type Rule struct {
	Name, ARN string
	// Pattern is JSON.
	Pattern string
	// Schedule is like "rate(5 minutes)".
	Schedule string
	Disabled bool
	Targets  []Target
}

// Target is a function that a rule invokes, or a state machine that it starts.
type Target struct {
	ARN string
	// Role is the one in which the rule starts a state machine.
	Role string
	// Input, if set, is sent in place of the event.
	Input         string
	DeadLetterARN string
}

func (t Target) isStateMachine() bool { return strings.Contains(t.ARN, ":stateMachine:") }

type rule struct {
	Rule
	pattern   *pattern
	stopClock context.CancelFunc
}

// Fault is what goes wrong with one event. Delaying some events reorders them.
type Fault struct {
	Drop, Double bool
	Delay        time.Duration
}

// Record describes an event that was put on the bus.
type Record struct {
	Time               time.Time
	Source, DetailType string
	Event              json.RawMessage
	// Rules names the rules that it matched, even if it was then dropped.
	Rules []string
	Fault Fault
}

// Bus is one account's default event bus.
type Bus struct {
	opts   Options
	ctx    context.Context
	cancel context.CancelFunc

	mu            sync.Mutex
	rules         []*rule
	fault         func(event []byte) Fault
	refuse        func(Entry) string
	records       []Record
	queuePolicies map[string]iam.Policy
}

// New returns a bus with no rules.
func New(opts Options) *Bus {
	ctx, cancel := context.WithCancel(context.Background())
	return &Bus{opts: opts, ctx: ctx, cancel: cancel, queuePolicies: map[string]iam.Policy{}}
}

// Close stops the schedules and drops delayed events.
func (b *Bus) Close() { b.cancel() }

// PutRule creates or replaces a rule.
func (b *Bus) PutRule(config Rule) error {
	r := &rule{Rule: config}
	var period time.Duration
	var err error
	if config.Pattern == "" && config.Schedule == "" {
		return errors.New("a rule needs an event pattern or a schedule")
	}
	if config.Pattern != "" {
		if r.pattern, err = parsePattern(config.Pattern); err != nil {
			return fmt.Errorf("event pattern is not valid: %w", err)
		}
	}
	if config.Schedule != "" {
		if period, err = parseRate(config.Schedule); err != nil {
			return err
		}
	}
	for _, target := range config.Targets {
		switch {
		case target.isStateMachine() && target.Role == "":
			return fmt.Errorf("RoleArn is required for target %s", target.ARN)
		case !target.isStateMachine() && !strings.Contains(target.ARN, ":function:"):
			return fmt.Errorf("the sandbox delivers only to Lambda functions and state machines, not to %s", target.ARN)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remove(config.Name)
	ctx, stop := context.WithCancel(b.ctx)
	r.stopClock = stop
	b.rules = append(b.rules, r)
	if period > 0 && !config.Disabled && !b.opts.ClockOff {
		go b.tick(ctx, r, period)
	}
	return nil
}

// DeleteRule removes a rule.
func (b *Bus) DeleteRule(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.remove(name)
}

func (b *Bus) remove(name string) {
	if i := slices.IndexFunc(b.rules, func(r *rule) bool { return r.Name == name }); i >= 0 {
		b.rules[i].stopClock()
		b.rules = slices.Delete(b.rules, i, i+1)
	}
}

// Rules returns every rule.
func (b *Bus) Rules() []Rule {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []Rule
	for _, r := range b.rules {
		all = append(all, r.Rule)
	}
	return all
}

// SetFault installs a hook that is asked about each event put, under no lock. Nil removes it.
func (b *Bus) SetFault(hook func(event []byte) Fault) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fault = hook
}

// Records returns every event that was put, oldest first.
func (b *Bus) Records() []Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.records)
}

// Put puts a raw event on the bus, and does not wait for the targets.
func (b *Bus) Put(event []byte) error {
	_, err := b.put(event)
	return err
}

// PutAndWait is Put, and then waits until Lambda is done with the event, retries included.
func (b *Bus) PutAndWait(ctx context.Context, event []byte) error {
	done, err := b.put(event)
	if err != nil {
		return err
	}
	return wait(ctx, done)
}

func (b *Bus) put(event []byte) (<-chan struct{}, error) {
	var fields map[string]any
	if err := json.Unmarshal(event, &fields); err != nil || fields == nil {
		return nil, errors.New("an event must be a JSON object")
	}
	record := Record{Time: time.Now(), Event: slices.Clone(event)}
	record.Source, _ = fields["source"].(string)
	record.DetailType, _ = fields["detail-type"].(string)
	b.mu.Lock()
	hook := b.fault
	b.mu.Unlock()
	if hook != nil {
		record.Fault = hook(event)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	var matched []*rule
	for _, r := range b.rules {
		if r.pattern != nil && !r.Disabled && r.pattern.matches(fields) {
			matched = append(matched, r)
			record.Rules = append(record.Rules, r.Name)
		}
	}
	b.records = append(b.records, record)
	if record.Fault.Drop {
		matched = nil
	} else if record.Fault.Double {
		matched = append(matched, matched...)
	}
	return b.deliver(matched, record.Fault.Delay, func(*rule) []byte { return record.Event }), nil
}

// deliver invokes the rules' targets, and returns a channel that closes when all are done.
func (b *Bus) deliver(rules []*rule, delay time.Duration, eventFor func(*rule) []byte) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		select {
		case <-time.After(delay):
		case <-b.ctx.Done():
			return
		}
		var targets sync.WaitGroup
		for _, r := range rules {
			for _, target := range r.Targets {
				targets.Go(func() { b.invoke(r, target, eventFor(r)) })
			}
		}
		targets.Wait()
	}()
	return done
}

func (b *Bus) invoke(r *rule, target Target, event []byte) {
	if target.Input != "" {
		event = []byte(target.Input)
	}
	send := b.callFunction
	if target.isStateMachine() {
		send = b.startExecution
	}
	// EventBridge retries neither a missing permission nor a missing target.
	if code, message := send(r, target, event); code != "" && b.opts.DeadLetter != nil && b.queueAdmits(target.DeadLetterARN, r.ARN) {
		b.opts.DeadLetter(target.DeadLetterARN, r.ARN, string(event), map[string]string{
			"RULE_ARN": r.ARN, "TARGET_ARN": target.ARN, "ERROR_CODE": code, "ERROR_MESSAGE": message,
		})
	}
}

func (b *Bus) callFunction(r *rule, target Target, event []byte) (code, message string) {
	if !b.opts.Lambda.Permits(target.ARN, Principal, r.ARN) {
		return "NO_PERMISSIONS", Principal + " is not authorized to perform: lambda:InvokeFunction on resource: " + target.ARN
	}
	done, err := b.opts.Lambda.InvokeAsync(target.ARN, event)
	if err != nil {
		return "NO_RESOURCE", err.Error()
	}
	<-done
	return "", ""
}

// startExecution does not wait for the execution, and leaves its name to Step Functions.
func (b *Bus) startExecution(_ *rule, target Target, event []byte) (code, message string) {
	if !b.opts.Account.Allowed(target.Role, "states:StartExecution", target.ARN) {
		return "NO_PERMISSIONS", target.Role + " is not authorized to perform: states:StartExecution on resource: " + target.ARN
	}
	if _, err := b.opts.StateMachines.Start(target.ARN, "", string(event)); err != nil {
		return "NO_RESOURCE", err.Error()
	}
	return "", ""
}

// SetQueuePolicy tells the bus a dead-letter queue's policy, in which Principal stands among the AWS
// principals. A queue without one admits no rule.
func (b *Bus) SetQueuePolicy(queueARN string, policy iam.Policy) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queuePolicies[queueARN] = policy
}

func (b *Bus) queueAdmits(queueARN, ruleARN string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return iam.Evaluate(iam.Request{
		Action: "sqs:SendMessage", Resource: queueARN, Principals: []string{Principal},
		Context: map[string][]string{
			"aws:SourceArn": {ruleARN}, "aws:SourceAccount": {strings.Split(ruleARN, ":")[4]}, "aws:SecureTransport": {"true"},
		},
	}, b.queuePolicies[queueARN]).Allowed
}

func wait(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
