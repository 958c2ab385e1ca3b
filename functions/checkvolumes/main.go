// The checkvolumes function waits for the volumes of the pods that left to detach. One that is still
// attached when its instance dies keeps its pod from starting elsewhere for six minutes.
package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func main() { nodestep.Serve(drain.CheckVolumes, check) }

func check(ctx context.Context, run *nodestep.Run) error {
	d, maxWait := run.Doc, run.Volumes.MaxWait
	d.Volumes.Begin(run.StartedAt)
	if maxWait == 0 {
		d.Volumes.DoneAt, d.Summary = run.StartedAt, "not waiting for volumes: volumes.maxWait is 0s"
		return nil
	}
	volumes, err := leftBehind(ctx, run)
	if err != nil {
		return err
	}
	now, giveUpAt := step.Now(), d.Volumes.StartedAt.Add(maxWait.Std())
	switch {
	case len(volumes) == 0:
		d.Volumes.DoneAt, d.Summary = now, "no volume of a pod that left is attached"
		run.Tell(ctx, "VolumesDetached", false)
	case now.Before(giveUpAt):
		d.Volumes.DueAt = timing.Earliest(d.ShortPollAt(d.Volumes.StartedAt, now), giveUpAt)
		d.Summary = fmt.Sprintf("waiting for %s: %s is still attached", display.Count(len(volumes), "volume"), volumes[0])
	default:
		d.Volumes.DoneAt, d.Summary = now, fmt.Sprintf("volumes.maxWait (%s) was reached while %s was still attached", maxWait, volumes[0])
		d.Skip(d.Summary)
		run.Tell(ctx, "VolumesTimedOut", true)
	}
	return nil
}

// leftBehind returns the attached volumes that no pod on the node uses. Working it out from what
// stays needs no memory of what was evicted, or by whom.
func leftBehind(ctx context.Context, run *nodestep.Run) ([]string, error) {
	volumes, err := run.Kube.AttachedVolumes(ctx, run.Doc.Node.Name)
	if err != nil || len(volumes) == 0 || run.Doc.Instance.Terminated() {
		return volumes, err
	}
	view, err := run.Kube.ViewPods(ctx, run.Doc.Node.Name)
	if err != nil {
		return nil, err
	}
	for _, decision := range view.Plan(run.Rules()) {
		if decision.Pod.Finished && decision.Pod.Terminating() {
			continue
		}
		inUse, err := run.Kube.VolumesOf(ctx, decision.Pod)
		if err != nil {
			return nil, err
		}
		volumes = slices.DeleteFunc(volumes, func(name string) bool { return slices.Contains(inUse, name) })
	}
	return volumes, nil
}
