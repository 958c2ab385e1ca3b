package drain

import (
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// ReportVolumes ends a round of CheckVolumes, which found these volumes attached and used by no pod.
func (d *Document) ReportVolumes(attached []string, settings config.Volumes, now time.Time) stage.Result {
	before := d.Volumes
	if len(attached) > 0 && before.Done() {
		d.Volumes = Phase{}
	}
	d.Volumes.Begin(now)
	d.Volumes.GaveUp = ""
	switch limit := d.limit(d.Volumes.StartedAt, "volumes.maxWait", settings.MaxWait); {
	case len(attached) == 0:
		result := stage.GoOn("no volume of a pod that left is attached")
		if before.Done() {
			return result
		}
		d.Volumes.DoneAt = now
		return result.WithEvent("VolumesDetached")
	case limit.Reached(now):
		d.Volumes.GaveUp = limit.Reason
		return stage.GaveUp(StillAttached(limit.Reason, attached[0])).WithEvent("VolumesTimedOut")
	default:
		return stage.Repeat(timing.Earliest(d.ShortPollAt(d.Volumes.StartedAt, now), limit.At),
			fmt.Sprintf("waiting for %s: %s is still attached", display.Count(len(attached), "volume"), attached[0]))
	}
}

// StillAttached names a volume that the drain has stopped waiting for.
func StillAttached(reason, volume string) string {
	return reason + " while " + volume + " was still attached"
}
