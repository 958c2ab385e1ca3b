package drain

import (
	"fmt"
	"math"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Outcome is how a drain that did not fail has ended.
type Outcome string

// The outcomes.
const (
	Drained    Outcome = "drained"    // reads showed that pods, volumes and targets are gone
	Incomplete Outcome = "incomplete" // something was skipped or timed out
	Cordoned   Outcome = "cordoned"
	Abandoned  Outcome = "abandoned" // timed out, and the hook gets ABANDON
	NoNode     Outcome = "no-node"
	Gone       Outcome = "gone" // the instance was already down
	Withdrawn  Outcome = "withdrawn"
	Ignored    Outcome = "ignored"
)

// Receipt is the last output of a drain.
type Receipt struct {
	Outcome    Outcome         `json:"outcome"`
	Trigger    trigger.Trigger `json:"trigger"`
	InstanceID string          `json:"instanceId,omitempty"`
	Cluster    string          `json:"cluster,omitempty"`
	Node       string          `json:"node,omitempty"`
	Evicted    int             `json:"podsEvicted"`
	Forced     int             `json:"podsForced"`
	Seconds    Seconds         `json:"seconds"`
	Skipped    []string        `json:"skipped,omitempty"`
	HookResult string          `json:"hookResult,omitempty"`
}

// Seconds is the time per phase. Balancers overlap the other phases.
type Seconds struct {
	Queue     float64 `json:"queue"`
	Pods      float64 `json:"pods"`
	Volumes   float64 `json:"volumes"`
	Balancers float64 `json:"balancers"`
	Total     float64 `json:"total"`
}

// FinalOutcome returns the outcome of a drain that has reached Complete.
func (d *Document) FinalOutcome() Outcome {
	switch {
	case d.Outcome != "":
		return d.Outcome
	case len(d.Skipped) > 0:
		return Incomplete
	default:
		return Drained
	}
}

// Close writes the receipt. hookResult is what the hook was completed with, if it was.
func (d *Document) Close(hookResult string, now time.Time) {
	outcome := d.FinalOutcome()
	d.Receipt = &Receipt{
		Outcome: outcome, Trigger: d.Request.Trigger, InstanceID: d.Instance.ID, Cluster: d.Cluster, Node: d.Node.Name,
		Evicted: d.Pods.Evicted, Forced: d.Pods.Forced, Skipped: d.Skipped, HookResult: hookResult,
		Seconds: Seconds{
			Queue: d.Turn.seconds(now), Pods: d.Pods.seconds(now), Volumes: d.Volumes.seconds(now),
			Balancers: d.Balancers.seconds(now), Total: Phase{StartedAt: d.StartedAt}.seconds(now),
		},
	}
	counts := fmt.Sprintf("%s evicted, %d forced", display.Count(d.Pods.Evicted, "pod"), d.Pods.Forced)
	switch outcome {
	case Drained:
		d.Summary = fmt.Sprintf("drained %s in %.0fs: %s", d.Node.Name, d.Receipt.Seconds.Total, counts)
	case Incomplete:
		d.Summary = fmt.Sprintf("drained %s in part: %s; %s", d.Node.Name, counts, d.Skipped[0])
	default:
		d.Summary = "ended as " + string(outcome) + ": " + d.Reason
	}
	if hookResult != "" {
		d.Summary += "; hook completed with " + hookResult
	}
	if d.Pods.Forced > 0 {
		d.Notice = NoticeForced
	}
}

func (p Phase) seconds(now time.Time) float64 {
	if p.StartedAt.IsZero() {
		return 0
	}
	return math.Round(timing.Earliest(p.DoneAt, now).Sub(p.StartedAt).Seconds()*10) / 10
}
