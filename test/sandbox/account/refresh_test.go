package account_test

import (
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

// refreshing is a group of ten with a termination hook.
type refreshing struct {
	*fixture
	client *autoscaling.Client
	old    []string
}

func newRefreshing(t *testing.T, options account.RefreshOptions) *refreshing {
	f := &refreshing{fixture: newFixture(t, account.Options{LaunchesReplacements: true, Refresh: options})}
	f.client = autoscaling.NewFromConfig(f.admin)
	for range 10 {
		f.old = append(f.old, f.addWorker())
	}
	check(f.PutHook("workers", account.Hook{Name: "drain"}))
	return f
}

func (f *refreshing) start(p types.RefreshPreferences) string {
	return code(f.client.StartInstanceRefresh(f.t.Context(), &autoscaling.StartInstanceRefreshInput{AutoScalingGroupName: new("workers"), Preferences: &p}))
}

func (f *refreshing) cancel() string {
	return code(f.client.CancelInstanceRefresh(f.t.Context(), &autoscaling.CancelInstanceRefreshInput{AutoScalingGroupName: new("workers")}))
}

func (f *refreshing) latest() types.InstanceRefresh {
	return must(f.client.DescribeInstanceRefreshes(f.t.Context(), &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: new("workers")})).InstanceRefreshes[0]
}

func (f *refreshing) awaitReason(reason string) {
	f.t.Helper()
	f.await(reason, func() bool { return *f.latest().StatusReason == reason })
}

func (f *refreshing) onHook() []string {
	return slices.DeleteFunc(slices.Clone(f.old), func(id string) bool { return f.Instance(id).LifecycleState != "Terminating:Wait" })
}

func (f *refreshing) releaseUntil(status types.InstanceRefreshStatus) {
	f.t.Helper()
	f.await(string(status), func() bool {
		for _, id := range f.onHook() {
			must(f.client.CompleteLifecycleAction(f.t.Context(), &autoscaling.CompleteLifecycleActionInput{
				AutoScalingGroupName: new("workers"), LifecycleHookName: new("drain"), InstanceId: &id, LifecycleActionResult: new("CONTINUE"),
			}))
		}
		return f.latest().Status == status
	})
}

var launchingFirst = types.RefreshPreferences{MinHealthyPercentage: new(int32(100)), MaxHealthyPercentage: new(int32(120))}

func TestWhetherTheHookHoldsBackTheNextBatch(t *testing.T) {
	for waits, want := range map[bool]int{true: 2, false: 10} {
		t.Run("", func(t *testing.T) {
			f := newRefreshing(t, account.RefreshOptions{WaitsForHooks: waits})
			equal(t, "start", f.start(launchingFirst), "")
			equal(t, "a second start", f.start(launchingFirst), "InstanceRefreshInProgress")

			f.awaitReason("Waiting for terminating instances")

			equal(t, "instances on the hook", len(f.onHook()), want)
			f.releaseUntil(types.InstanceRefreshStatusSuccessful)
			equal(t, "the event's refresh", f.awaitEvent("EC2 Auto Scaling Instance Refresh Succeeded")["InstanceRefreshId"], any(*f.latest().InstanceRefreshId))
			equal(t, "a cancel afterwards", f.cancel(), "ActiveInstanceRefreshNotFound")
		})
	}
}

func TestWhetherARefreshLaunchesFirst(t *testing.T) {
	for name, c := range map[string]struct {
		preferences types.RefreshPreferences
		onHook      int
	}{
		"100 and a maximum":  {launchingFirst, 0},
		"100 and no maximum": {types.RefreshPreferences{MinHealthyPercentage: new(int32(100))}, 1},
		"66":                 {types.RefreshPreferences{MinHealthyPercentage: new(int32(66))}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			f := newRefreshing(t, account.RefreshOptions{})
			c.preferences.InstanceWarmup = new(int32(3600))
			f.start(c.preferences)

			f.awaitReason("Waiting for new instances to be healthy and warm")

			equal(t, "instances on the hook", len(f.onHook()), c.onHook)
		})
	}
}

func TestARefreshRestsAtACheckpointAndACancelUndoesNothing(t *testing.T) {
	f := newRefreshing(t, account.RefreshOptions{})
	p := launchingFirst
	p.CheckpointPercentages = []int32{1, 100}
	f.start(p)
	f.awaitEvent("EC2 Auto Scaling Instance Refresh Checkpoint Reached")

	equal(t, "cancel", f.cancel(), "")

	equal(t, "instances on the hook", len(f.onHook()), 1)
	equal(t, "status", f.latest().Status, types.InstanceRefreshStatusCancelling)
	f.releaseUntil(types.InstanceRefreshStatusCancelled)
	equal(t, "instances left", *f.latest().InstancesToUpdate, 9)
}

func TestSkipMatchingLeavesInstancesThatAreUpToDate(t *testing.T) {
	f := newRefreshing(t, account.RefreshOptions{})
	check(f.NewTemplateVersion("workers"))
	current := f.addWorker()
	f.start(types.RefreshPreferences{MinHealthyPercentage: new(int32(0)), SkipMatching: new(true)})

	f.releaseUntil(types.InstanceRefreshStatusSuccessful)

	equal(t, "the current instance", f.Instance(current).LifecycleState, "InService")
	equal(t, "an old one", f.Instance(f.old[0]).LifecycleState, "Terminated")
}

func TestARefreshThatStandsStillFails(t *testing.T) {
	t.Run("on a protected instance", func(t *testing.T) {
		f := newRefreshing(t, account.RefreshOptions{Patience: 300 * time.Millisecond})
		must(f.AddInstance(account.InstanceSpec{Group: "workers", Protected: true}))
		f.start(types.RefreshPreferences{MinHealthyPercentage: new(int32(0))})
		f.releaseUntil(types.InstanceRefreshStatusFailed)
	})
	t.Run("on the hook", func(t *testing.T) {
		f := newRefreshing(t, account.RefreshOptions{Patience: 300 * time.Millisecond, HookCanFail: true})
		f.start(types.RefreshPreferences{MinHealthyPercentage: new(int32(0))})
		f.awaitEvent("EC2 Auto Scaling Instance Refresh Failed")
	})
}
