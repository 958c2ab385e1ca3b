package drain

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Outcome is how a drain that did not fail has ended.
type Outcome string

// The outcomes.
const (
	Drained    Outcome = "drained"    // the look just before the release showed that pods, volumes and targets are gone
	Incomplete Outcome = "incomplete" // something was skipped or timed out
	Cordoned   Outcome = "cordoned"
	Abandoned  Outcome = "abandoned" // timed out, and the hook gets ABANDON
	NoNode     Outcome = "no-node"
	Gone       Outcome = "gone" // the instance was already down
	Withdrawn  Outcome = "withdrawn"
	Ignored    Outcome = "ignored"
	Observed   Outcome = "observed" // the stack is in observe mode
)

// Receipt is the last output of a drain.
type Receipt struct {
	Outcome       Outcome         `json:"outcome"`
	Trigger       trigger.Trigger `json:"trigger"`
	InstanceID    string          `json:"instanceId,omitempty"`
	Cluster       string          `json:"cluster,omitempty"`
	Node          string          `json:"node,omitempty"`
	Group         string          `json:"group,omitempty"`
	Policy        string          `json:"policy,omitempty"`
	Evicted       int             `json:"podsEvicted"`
	Forced        int             `json:"podsForced"`
	ReplacedFirst int             `json:"podsReplacedFirst,omitempty"`
	Seconds       Seconds         `json:"seconds"`
	Skipped       []string        `json:"skipped,omitempty"`
	HookResult    string          `json:"hookResult,omitempty"`
	Harm
	// Blockers are the few that kept pods waiting the longest.
	Blockers    []Delay      `json:"blockers,omitempty"`
	FailedSteps []string     `json:"failedSteps,omitempty"`
	Would       *Observation `json:"would,omitempty"`
}

// ReceiptMessage is that of the log line with which each execution ends. Reports are made from these lines.
const ReceiptMessage = "the execution has ended"

// Seconds is the time per phase. Balancers overlap the other phases.
type Seconds struct {
	Queue     float64 `json:"queue"`
	Pods      float64 `json:"pods"`
	Volumes   float64 `json:"volumes"`
	Balancers float64 `json:"balancers"`
	Total     float64 `json:"total"`
	// Draining is the time since the drain joined the queue, which leaves out any wait for a maintenance window.
	Draining float64 `json:"draining,omitempty"`
	// KeepServing is the time in the waits that drain.keepServing bounds, which overlap the phases too.
	KeepServing float64 `json:"keepServing,omitempty"`
}

// lookLife is how old the look behind an outcome may be when the instance is released.
const lookLife = 15 * time.Second

// MayRelease reports whether the drain has an outcome that still holds. Nothing can come back to a
// terminated instance, and an outcome that needed no look cannot go stale.
func (d *Document) MayRelease(now time.Time) bool {
	if d.Verified.At.IsZero() {
		return d.Outcome != "" && d.Outcome != Drained
	}
	return now.Sub(d.Verified.At) <= lookLife || d.Instance.Terminated()
}

// SoFar returns the receipt that the drain would have if it ended now.
func (d *Document) SoFar(now time.Time) *Receipt {
	r := &Receipt{
		Outcome: d.Outcome, Trigger: d.Request.Trigger, InstanceID: cmp.Or(d.Instance.ID, d.Request.InstanceID), Cluster: d.Cluster, Node: d.Node.Name,
		Group: cmp.Or(d.Instance.Group, d.Request.Group), Policy: d.Policy,
		Evicted: d.Pods.Evicted, Forced: d.Pods.Forced, ReplacedFirst: d.Serving.ReplacedFirst, Skipped: d.Skipped,
		Seconds: Seconds{
			Queue: d.Turn.seconds(now), Pods: d.Pods.seconds(now), Volumes: d.Volumes.seconds(now),
			Balancers: d.Balancers.seconds(now), Total: Phase{StartedAt: d.StartedAt}.seconds(now),
			KeepServing: math.Round(d.Serving.Waited.Std().Seconds()*10) / 10,
		},
		Harm: d.Serving.Harm, Blockers: d.Delays.forReceipt(), FailedSteps: d.UserSteps.Failed, Would: d.Would,
	}
	if !d.Pods.StartedAt.IsZero() {
		r.Seconds.Draining = max(Phase{StartedAt: timing.Earliest(d.Turn.StartedAt, d.Pods.StartedAt)}.seconds(now), 0.1)
	}
	return r
}

// Close writes the receipt. hookResult is what the hook was completed with, if it was.
func (d *Document) Close(hookResult string, now time.Time) stage.Result {
	outcome, subject := d.Outcome, cmp.Or(d.Node.Name, d.Instance.ID)
	d.Receipt = d.SoFar(now)
	d.Receipt.HookResult = hookResult
	// No step follows that would need these, and the receipt takes their room.
	d.Serving, d.Pods.Asked, d.Pods.Comebacks = Serving{}, "", eviction.Comebacks{}
	d.Delays, d.UserSteps, d.Pause, d.Would, d.Turn.Line = Delays{}, UserSteps{}, Pause{}, nil, Line{}
	counts := fmt.Sprintf("%s evicted, %d forced", display.Count(d.Pods.Evicted, "pod"), d.Pods.Forced)
	if d.Receipt.ReplacedFirst > 0 {
		counts += fmt.Sprintf(", %d replaced first", d.Receipt.ReplacedFirst)
	}
	var summary string
	switch outcome {
	case Drained:
		summary = fmt.Sprintf("drained %s in %.0fs: %s", subject, d.Receipt.Seconds.Total, counts)
	case Incomplete:
		summary = fmt.Sprintf("drained %s in part: %s; %s", subject, counts, d.Skipped[0])
	default:
		summary = "ended as " + string(outcome) + ": " + d.Reason
	}
	if hookResult != "" {
		summary += "; hook completed with " + hookResult
	}
	if failed := d.Receipt.FailedSteps; len(failed) > 0 {
		summary += "; failed steps: " + strings.Join(failed, ", ")
	}
	summary += d.Receipt.summary()
	if d.Pods.Forced > 0 {
		return stage.GoTo(stage.NotifyForced, summary)
	}
	return stage.GoOn(summary)
}

func (p Phase) seconds(now time.Time) float64 {
	if p.StartedAt.IsZero() {
		return 0
	}
	return math.Round(timing.Earliest(p.DoneAt, now).Sub(p.StartedAt).Seconds()*10) / 10
}
