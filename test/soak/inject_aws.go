package soak

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/event"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
)

// envelope is what tells one kind of event from another. A Task's input has neither field.
type envelope struct {
	Type   string `json:"detail-type"`
	Detail struct{ State string }
}

func open(payload []byte) (e envelope) {
	_ = json.Unmarshal(payload, &e) // What is no event has the empty envelope.
	return e
}

// kindOf names a kind of request in words that are the same in every run. Those about the leaving
// instance are a kind of their own, since they race with those about the stranger.
func (r *run) kindOf(function, action, content string) string {
	return fmt.Sprint(strings.TrimPrefix(function, r.Name), action, strings.Contains(content, r.leaving.InstanceID))
}

func (r *run) faultInvocation(call lambda.Call) lambda.Fault {
	kind := lambdaThrottledSpell
	if r.storm.spellLeft(kind) == 0 {
		kind, _ = r.storm.draw(r.kindOf(call.Function, open(call.Payload).Type, string(call.Payload)), false,
			lambdaThrottled, lambdaFailed, lambdaCrashed, lambdaRepeated, lambdaOverlapped, lambdaAnswerLost)
	}
	if kind == lambdaCrashed && !r.mayKill(call.Function) {
		kind = lambdaFailed
	}
	r.storm.count(kind)
	if kind == lambdaOverlapped {
		go func() { _, _ = r.Lambda.Invoke(r.ctx, call.Function, call.Payload) }() // Nobody hears the twin.
	}
	return map[fault]lambda.Fault{
		lambdaThrottled: lambda.Throttle, lambdaThrottledSpell: lambda.Throttle, lambdaFailed: lambda.ServiceError,
		lambdaCrashed: lambda.Crash, lambdaRepeated: lambda.RunTwice, lambdaAnswerLost: lambda.LoseAnswer,
	}[kind]
}

// mayKill lets dispatch die once. Lambda retries an event after one minute and then after two more,
// so the second retry of a spot notice comes when the instance has gone, whatever the function does.
func (r *run) mayKill(function string) bool {
	return function != r.Name+"-dispatch" || !r.dispatchKilled.Swap(true)
}

func (r *run) faultCall(call account.Call) account.Fault {
	function, ours := r.functionOf[call.Role]
	if !ours {
		return account.Fault{}
	}
	request := r.kindOf(function, call.Action, fmt.Sprint(call.Params))
	var kind fault
	var d dice
	switch {
	case r.storm.spellLeft(awsThrottledSpell) > 0:
		kind = awsThrottledSpell
	case isWrite(call):
		kind, d = r.storm.draw(request, true, awsThrottled, awsFailed, awsSlow, awsAnswerLost, awsKilledBefore, awsKilledAfter)
	default:
		kind, d = r.storm.draw(request, false, awsThrottled, awsFailed, awsSlow)
	}
	if (kind == awsKilledBefore || kind == awsKilledAfter) && !r.mayKill(function) {
		kind = awsAnswerLost
	}
	r.storm.count(kind)

	var fate account.Fault
	switch kind {
	case awsThrottled, awsThrottledSpell:
		fate.Fail = account.Throttle
	case awsFailed:
		fate.Fail = account.ServerError
	case awsSlow:
		fate.Delay = d.seconds(0.5, 4)
	case awsAnswerLost:
		fate.Fail, fate.AfterEffect = account.ServerError, true
	case awsKilledBefore:
		r.Lambda.Kill(function)
		fate.Fail = account.ServerError
	case awsKilledAfter:
		// The account goes through with a call whose caller has gone.
		r.Lambda.Kill(function)
	}
	if call.Action == completeAction && (fate.Fail == 0 || fate.AfterEffect) {
		r.witnessRelease()
	}
	return fate
}

func (r *run) faultEvent(raw []byte) eventbridge.Fault {
	e, text := open(raw), string(raw)
	var fate eventbridge.Fault
	switch {
	case !strings.Contains(text, r.leaving.InstanceID):
		return fate
	case e.Type == event.TypeSpot:
		fate = r.SpotEvent
	case e.Type == event.TypeTerminate && !strings.Contains(text, othersHook):
		fate = r.HookEvent
	case e.Type == event.TypeStateChange:
		fate = r.storm.diceFor(e.Type + e.Detail.State).eventFault()
	default:
		return fate
	}
	if fate.Drop {
		r.storm.count(eventDropped)
		return fate
	}
	if fate.Double {
		r.storm.count(eventDoubled)
	}
	if fate.Delay > 0 {
		r.storm.count(eventDelayed)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if due := time.Now().Add(fate.Delay); due.Before(r.lastEventDue) {
		r.storm.count(eventReordered)
	} else {
		r.lastEventDue = due
	}
	return fate
}
