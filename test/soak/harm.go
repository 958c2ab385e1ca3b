package soak

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

const (
	// raceWindow is how long a request may be on its way, under the faults, after the read on which it rests.
	raceWindow = 10 * time.Second
	// catchUp is how long a watch that has been cut off takes to tell, in no order, of all that it has missed.
	catchUp = 250 * time.Millisecond
	// watchLag is how far behind a watch may be otherwise.
	watchLag = 2 * time.Second
)

// fall is a Ready pod's going out of service, for which one drain answers.
type fall struct {
	sighting
	of workload
	// before and after are the workload's other sightings.
	before, after []sighting
}

// falls leaves out what no drain did: the pods that died with their machine, or that Kubernetes deleted with their Node.
func (r records) falls() (all []fall) {
	for _, load := range r.Workloads {
		for i, seen := range load.Sightings {
			lostAnyway := r.downAt(seen.At) || r.met(deleteNode) && !seen.At.Before(r.first(deleteNode))
			if seen.Node == r.NodeName && lostAnyway {
				continue
			}
			if seen.WasReady && !seen.Ready && !seen.Completed && r.answersFor(seen.Node) {
				all = append(all, fall{seen, load, load.Sightings[:i], load.Sightings[i+1:]})
			}
		}
	}
	return all
}

// answersFor gives the nodes that none of a batch drains to its first drain.
func (r records) answersFor(node string) bool {
	isFellows := slices.ContainsFunc(r.Fellows, func(fellow *records) bool { return fellow.NodeName == node })
	return node == r.NodeName || !isFellows && (r.Batch.Size == 0 || r.Seed == r.Batch.First)
}

// blindAt reports whether the watches may have been cut off by a restart of the API server.
func (r records) blindAt(at time.Time) bool {
	return slices.ContainsFunc(r.Restarts, func(t time.Time) bool { return t.Before(at) && at.Sub(t) < blindFor })
}

// fellBelow reports whether the fall left fewer pods Ready than least, and did not just seem to.
func (r records) fellBelow(f fall, least int) bool {
	madeGood := slices.ContainsFunc(f.after, func(next sighting) bool { return next.ReadyLeft >= least && next.At.Sub(f.At) < catchUp })
	seeming := madeGood && r.blindAt(f.At)
	return f.ReadyLeft < least && !seeming
}

// mustGo reports whether, by then, a deadline or the user's choice had ended all waiting for another replica.
func (r records) mustGo(at time.Time) bool {
	const grace = corev1.DefaultTerminationGracePeriodSeconds * time.Second
	switch {
	case r.forcedBy(at):
		return true
	case r.SpotDeadline.IsZero():
		return false
	default:
		return r.SpotDeadline.Sub(at) <= grace+overrideMargin || r.Batch.impatient() && at.Sub(r.Began) >= shortKeepServing
	}
}

// forcedBy reports whether onTimeout: force may have acted by then. The wait for a Deployment's replacement uses the timeout at once.
func (r records) forcedBy(at time.Time) bool {
	patience := shortTimeout
	if !slices.ContainsFunc(r.Batch.Spreads, func(s spread) bool { return s.Kind == spreadPod }) {
		patience += shortKeepServing
	}
	return r.Batch.Policy == forcing && at.Sub(r.Began) >= patience
}

// raced reports whether the fall crossed with one on another node of the batch, and one of the two drains could not wait.
func (r records) raced(f fall) bool {
	return slices.ContainsFunc(r.Fellows, func(fellow *records) bool {
		return slices.ContainsFunc(f.before, func(other sighting) bool {
			hurried := !r.SpotDeadline.IsZero() || !fellow.SpotDeadline.IsZero() || fellow.forcedBy(other.At)
			return hurried && other.Node == fellow.NodeName && other.WasReady && !other.Ready && f.At.Sub(other.At) <= raceWindow
		})
	})
}

// checkOutages wants each workload to keep a Ready pod. Where that could not be, it wants the outage named.
func checkOutages(r records, complain complain) {
	for _, f := range r.falls() {
		if f.of.Kind.irreplaceable() || !r.fellBelow(f, 1) {
			continue
		}
		if !f.of.Kind.cannotOverlap() && !r.mustGo(f.At) && !r.raced(f) {
			complain("%s lost its last Ready pod, %s, at %s, although its drain could wait", f.of.Name, f.Pod, f.At.Format(clock))
			continue
		}
		if silent := r.silentOn(f.of.Name, func(told receipt) []string { return told.Outages }); silent != "" && !r.tooBriefToSee(f) {
			complain("%s had an outage from %s, which %s names", f.of.Name, f.At.Format(clock), silent)
		}
	}
}

// tooBriefToSee reports whether another replica was Ready within a second of the last one's eviction under a deadline. Such a drain
// goes on if it cannot read the replicas, and has only Kubernetes's whole seconds to tell afterwards which came first.
func (r records) tooBriefToSee(f fall) bool {
	bridged := slices.ContainsFunc(f.after, func(next sighting) bool { return next.Ready && next.At.Sub(f.At) < time.Second })
	return bridged && f.of.Replicas > 1 && !r.SpotDeadline.IsZero()
}

// checkLosses wants nothing destroyed that cannot be had again. Where that could not be, it wants the loss named.
func checkLosses(r records, complain complain) {
	for _, pod := range r.podsToMove() {
		kind, asked := kindOfPod(pod.Name), r.firstAsked(pod)
		if !kind.irreplaceable() || asked.IsZero() || pod.Stopped.IsZero() || r.downAt(pod.Stopped) {
			continue
		}
		name := pod.Name
		if kind == jobPod || kind == localPod {
			name = name[:strings.LastIndex(name, "-")]
		}
		lostAt := pod.Stopped
		if kind == localPod && r.has(byHand) {
			// A drain by hand may stop the pod, since the data stays for as long as the instance does.
			lostAt = timing.Latest(lostAt, r.releasedAt())
		}
		if why := r.owedWait(kind, lostAt); why != "" {
			complain("pod %s was destroyed at %s, although %s", pod.Name, lostAt.Format(clock), why)
		} else if silent := r.silentOn(name, func(told receipt) []string { return told.Losses }); silent != "" {
			complain("pod %s was lost at %s, which %s names", pod.Name, pod.Stopped.Format(clock), silent)
		}
	}
}

// owedWait says why such a pod had to stay at that time, or returns "".
func (r records) owedWait(kind podKind, at time.Time) string {
	since := func(t time.Time) bool { return !t.IsZero() && !at.Before(t) }
	switch {
	case since(r.first(deleteNode)), !r.SpotDeadline.IsZero() && since(r.SpotDeadline.Add(-account.Notice)):
		return ""
	case kind == jobPod && !since(r.first(finishJobs)):
		return "it could have finished"
	case kind == localPod && !since(r.first(giveUpData)):
		return "nobody had given up its data"
	case kind != jobPod && kind != localPod && !since(r.Doomed):
		return "its instance was to live on"
	}
	return ""
}

// checkPace wants no more of a workload's pods down than its own rollout would take, whichever drains took them.
// A deadline wins, and no drain can see one coming, so a batch that had one is left out.
func checkPace(r records, complain complain) {
	if slices.ContainsFunc(append(slices.Clip(r.Fellows), &r), func(d *records) bool { return !d.SpotDeadline.IsZero() }) {
		return
	}
	for _, f := range r.falls() {
		if f.of.Pace > 0 && r.fellBelow(f, f.of.Replicas-f.of.Pace) && !r.forcedBy(f.At) && !r.raced(f) {
			complain("%s had %d of %d pods Ready once %s went at %s, where its rollout takes %d at a time",
				f.of.Name, f.ReadyLeft, f.of.Replicas, f.Pod, f.At.Format(clock), f.of.Pace)
		}
	}
}

// checkLanding looks for a workload that was short of a pod that the drain took, and got none by the release.
func checkLanding(r records, complain complain) {
	released := r.releasedAt()
	if released.IsZero() || r.met(deleteNode) || r.blindAt(released.Add(watchLag)) {
		return
	}
	for _, f := range r.falls() {
		if f.of.Kind.irreplaceable() || f.Node != r.NodeName || f.ReadyLeft >= f.of.Replicas {
			continue
		}
		landed := slices.ContainsFunc(f.after, func(next sighting) bool { return next.Ready && next.At.Before(released.Add(watchLag)) })
		if silent := r.silentOn(f.of.Name, func(told receipt) []string { return told.NotLanded }); !landed && silent != "" {
			complain("%s had no Ready pod in place of %s at the release, which %s names", f.of.Name, f.Pod, silent)
		}
	}
}

// releasedAt returns when the stack first completed the hook of a running instance, or the zero time.
func (r records) releasedAt() (first time.Time) {
	for _, seen := range r.Releases {
		if seen.By == byHook {
			first = timing.Earliest(first, seen.At)
		}
	}
	return first
}

// receipt is as much of one as tells of harm.
type receipt struct{ Outages, Losses, NotLanded, StoppedInRotation []string }

const noReceipt = "no receipt"

// silentOn returns what fails to name a workload or a pod, or "". Any drain of the batch may be the one that tells.
func (r records) silentOn(name string, list func(receipt) []string) string {
	names := func(text string) bool { return strings.Contains(text, name) }
	inReceipt := false
	for _, d := range append(slices.Clip(r.Fellows), &r) {
		for _, e := range d.Executions {
			var output document
			if json.Unmarshal([]byte(e.Output), &output) == nil && output.Receipt != nil {
				inReceipt = inReceipt || slices.ContainsFunc(list(*output.Receipt), names)
			}
		}
	}
	// A page about a drain that is blocked or has failed names the pods that it keeps, which is no news of harm.
	tells := func(n account.Notification) bool {
		kind, _, _ := strings.Cut(n.Subject, ":")
		return names(n.Message) && !slices.Contains([]string{"drain blocked", "drain failed", "drain ended"}, kind)
	}
	switch {
	case !inReceipt:
		return noReceipt
	case !slices.ContainsFunc(r.Notifications, tells):
		return "no notification"
	}
	return ""
}
