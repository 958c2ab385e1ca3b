package drain_test

import (
	"testing"

	. "github.com/nodedrainer/node-drainer/internal/fixture"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestTheVolumeWaitIsBoundedAndALatePodGetsItsOwn(t *testing.T) {
	d, attached := evicting(trigger.Termination, defaults), []string{"data"}
	if result := d.ReportVolumes(attached, defaults.Volumes, Start); result.At.IsZero() {
		t.Fatalf("it does not wait: %+v", result)
	}
	result := d.ReportVolumes(attached, defaults.Volumes, After(120))
	if result.Event != "VolumesTimedOut" || !result.At.IsZero() || d.Volumes.GaveUp != "volumes.maxWait (2m) was reached" {
		t.Fatalf("at the limit: %+v", result)
	}
	d.Asked(Pod("late", func(p *eviction.Pod) { p.Claims = []string{"more"} }), false, Voluntary())
	if result := d.ReportVolumes([]string{"data", "more"}, defaults.Volumes, After(300)); result.At.IsZero() || d.Volumes.GaveUp != "" {
		t.Errorf("the late pod's volume is not waited for: %+v", result)
	}
}

func TestAVolumeThatIsBackIsWaitedForAfresh(t *testing.T) {
	d := evicting(trigger.Termination, defaults)
	d.ReportVolumes(nil, defaults.Volumes, Start)
	if result := d.ReportVolumes([]string{"data"}, defaults.Volumes, After(600)); result.At.IsZero() {
		t.Errorf("got %+v", result)
	}
}
