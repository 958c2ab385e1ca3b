// Package event turns AWS events, and what people type into the console, into drain requests.
package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// MaxSize is the size in bytes past which an event or an execution's input is refused.
const MaxSize = 256 << 10

// The detail types that we subscribe to.
const (
	TypeTerminate           = "EC2 Instance-terminate Lifecycle Action"
	TypeLaunch              = "EC2 Instance-launch Lifecycle Action"
	TypeSpot                = "EC2 Spot Instance Interruption Warning"
	TypeCapacityReservation = "EC2 Capacity Reservation Instance Interruption Warning"
	// TypeInterruptibleReservation is how the EC2 guide spells TypeCapacityReservation.
	TypeInterruptibleReservation = "EC2 Interruptible Capacity Reservation Instance Interruption Warning"
	TypeRebalance                = "EC2 Instance Rebalance Recommendation"
	TypeStateChange              = "EC2 Instance State-change Notification"
	TypeHealth                   = "AWS Health Event"
)

// RefreshTypes are the detail types that tell of a change in what an instance refresh replaces.
var RefreshTypes = []string{
	refreshType + "Started", refreshType + "Succeeded", refreshType + "Failed", refreshType + "Cancelled",
	refreshType + "Rollback Started", refreshType + "Rollback Succeeded", refreshType + "Rollback Failed",
}

const refreshType = "EC2 Auto Scaling Instance Refresh "

// DownStates are the instance states that start a drain, in the order in which a machine can pass them.
var DownStates = []string{"stopping", "stopped", "shutting-down", "terminated"}

type envelope struct {
	DetailType string `json:"detail-type"`
	Time       string `json:"time"`
	Detail     detail `json:"detail"`
	// Event is set in the test notification that Auto Scaling sends when a hook is made.
	Event string `json:"Event"`
}

type detail struct {
	HookInstance string `json:"EC2InstanceId"`
	Group        string `json:"AutoScalingGroupName"`
	Hook         string `json:"LifecycleHookName"`
	Destination  string `json:"Destination"`
	HookAction   string `json:"Action"`

	Instance        string `json:"instance-id"`
	InstanceAction  string `json:"instance-action"`
	TerminationTime string `json:"instance-termination-time"`
	State           string `json:"state"`

	health
}

// Read returns the requests in one event for the given region. There are none if the event is well
// formed but asks for nothing.
func Read(raw []byte, region string) ([]trigger.Request, error) {
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("the event is larger than the limit of %d KiB", MaxSize>>10)
	}
	var event envelope
	if err := json.Unmarshal(raw, &event); err != nil {
		return nil, fmt.Errorf("the event cannot be read: %w", plainly(err))
	}
	if event.Event == "autoscaling:TEST_NOTIFICATION" {
		return nil, nil
	}
	at, readable := readTime(event.Time)
	if !readable {
		return nil, fmt.Errorf("the event's time %.40q is not like 2026-03-04T10:00:00Z", event.Time)
	}
	if event.DetailType == TypeHealth {
		return event.Detail.requests(at, region)
	}
	request, err := event.request(at)
	if err != nil {
		return nil, err
	}
	if !trigger.IsInstanceID(request.InstanceID) {
		return nil, fmt.Errorf("the event's detail names no instance: %.40q is not an instance ID", request.InstanceID)
	}
	if request.Trigger == trigger.StateChange && !slices.Contains(DownStates, request.Detail) {
		return nil, nil
	}
	request.Detail = display.Plain(request.Detail, 40)
	return []trigger.Request{request}, nil
}

func (e envelope) request(at time.Time) (trigger.Request, error) {
	d := e.Detail
	request := trigger.Request{InstanceID: d.Instance, Time: at, Detail: keyword(d.InstanceAction)}
	switch e.DetailType {
	case TypeTerminate, TypeLaunch:
		return e.hookRequest(at)
	case TypeSpot:
		request.Trigger, request.Deadline = trigger.Spot, at.Add(timing.SpotNotice)
	case TypeCapacityReservation, TypeInterruptibleReservation:
		request.Trigger, request.Deadline = trigger.CapacityReservation, at.Add(timing.SpotNotice)
		// An unreadable time must not cost the pods their notice, so the usual two minutes stand in.
		if end, readable := readTime(d.TerminationTime); readable {
			request.Deadline = end
		}
	case TypeRebalance:
		request.Trigger = trigger.Rebalance
	case TypeStateChange:
		request.Trigger, request.Detail = trigger.StateChange, keyword(d.State)
	case "":
		return request, errors.New("the event has no detail-type")
	default:
		return request, fmt.Errorf("%.80q is not a kind of event that starts a drain", e.DetailType)
	}
	if request.NoNotice() {
		request.Deadline = at.Add(timing.BestEffort)
	}
	return request, nil
}

func (e envelope) hookRequest(at time.Time) (trigger.Request, error) {
	d := e.Detail
	request := trigger.Request{
		Trigger: trigger.Termination, InstanceID: d.HookInstance, Group: d.Group, Hook: d.Hook, Time: at, Detail: d.Destination,
	}
	if d.HookAction != "" && d.Destination != "WarmPool" {
		request.Detail = d.HookAction
	}
	if e.DetailType == TypeLaunch {
		request.Trigger = trigger.Launch
	}
	if d.Group == "" || d.Hook == "" || len(d.Group) > 255 || len(d.Hook) > 255 {
		return request, errors.New("the event's detail needs an AutoScalingGroupName and a LifecycleHookName of 1 to 255 characters")
	}
	return request, nil
}

// readTime refuses years that no event has: the first means "not set" in a document, and a
// deadline after the last could not be written.
func readTime(text string) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339, strings.Replace(strings.TrimSpace(text), " ", "T", 1))
	return at.UTC(), err == nil && at.Year() >= 2000 && at.Year() < 3000
}

// keyword evens out an event that was edited by hand, which would otherwise quietly ask for nothing.
func keyword(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// plainly rewords the JSON library's errors, which name Go types.
func plainly(err error) error {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case wrong.Field == "":
		return fmt.Errorf("expected a JSON object, not %s", wrong.Value)
	default:
		return fmt.Errorf("%s cannot be %s", wrong.Field, wrong.Value)
	}
}
