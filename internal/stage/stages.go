// Package stage has the ordered lists of a drain's stages, and of a campaign's. The state machines' graphs, the routing
// between steps, the functions that are deployed and the manual's pictures all come from them.
package stage

// Name is the name of a state of the state machine.
type Name string

// The Tasks of the stages. A drain that is in flight when one is renamed is handed over.
const (
	ResolveNode    Name = "ResolveNode"
	Cordon         Name = "Cordon"
	TakeTurn       Name = "TakeTurn"
	Deregister     Name = "Deregister"
	EvictBatch     Name = "EvictBatch"
	CheckPods      Name = "CheckPods"
	CheckVolumes   Name = "CheckVolumes"
	CheckWorkloads Name = "CheckWorkloads"
	CheckELB       Name = "CheckELB"
	Verify         Name = "Verify"
	DeleteNode     Name = "DeleteNode"
	Observe        Name = "Observe"
	Complete       Name = "Complete"
)

// The other states that a step can ask for by name.
const (
	WaitForNewNode     Name = "WaitForNewNode"
	WaitForResume      Name = "WaitForResume"
	WaitForWindow      Name = "WaitForWindow"
	WaitForDrainWindow Name = "WaitForDrainWindow"
	WaitForAlarms      Name = "WaitForAlarms"
	WaitForPods        Name = "WaitForPods"
	WaitForBudget      Name = "WaitForBudget"
	WaitForReplicas    Name = "WaitForReplicas"
	WaitForJobs        Name = "WaitForJobs"
	WaitForRotation    Name = "WaitForRotation"
	NotifyBlocked      Name = "NotifyBlocked"
	NotifyHarm         Name = "NotifyHarm"
	NotifyEnded        Name = "NotifyEnded"
	NeedsAttention     Name = "NeedsAttention"
	Done               Name = "Done"
)

// lookAgain is open to every step: whatever it knew of the Node, the instance or the hook may have
// stopped being true, or the execution may have been redriven.
var lookAgain = Exit{ResolveNode, "start over"}

// Drain lists the stages in the order in which a drain passes them.
var Drain = []Stage{{
	Name: ResolveNode, Function: "resolve", SignsIn: true, Observes: true,
	Comment:  "Finds the instance's cluster and Node, and checks that the event still applies.",
	Question: "Anything to drain?",
	Waits: []Wait{
		{"WaitForNode", "no Node yet", "Waits for a young instance to register its Node, or for the cluster and AWS to answer."},
		{WaitForWindow, "too early", "Sleeps until the lead time before the maintenance window."},
	},
	Exits: []Exit{{Complete, "nothing to do"}, {Observe, "observe mode"}, {NeedsAttention, "bad input"}},
}, {
	Name: Cordon, Function: "cordon", SignsIn: true, Heartbeats: true,
	Comment:  "Makes the Node unschedulable, and records that on it.",
	Question: "Cordoned?",
	Waits:    []Wait{{"WaitForAPIServer", "not accepted", "Waits for the API server to accept the cordon."}},
	Exits:    []Exit{{EvictBatch, "no time to lose"}, {Complete, "cordon only"}, lookAgain},
}, {
	Name: TakeTurn, Function: "taketurn", SignsIn: true, Heartbeats: true,
	Comment:  "Waits for the replacement Node, and takes one of the slots that limit how many drains evict at a time.",
	Question: "Our turn?",
	Waits: []Wait{
		{"WaitForTurn", "queued", "Waits for a slot, which drains get in order of arrival."},
		{WaitForNewNode, "replacement coming", "Waits until the instance that the group launches in this one's place is a Node that takes pods."},
		{WaitForResume, "paused", "Waits for the operator to end a pause, or for a deadline."},
		{WaitForDrainWindow, "window closed", "Waits for one of drain.windows to open, or for a deadline."},
		{WaitForAlarms, "alarm firing", "Waits until none of drain.alarms is firing, missing or unreadable, or for a deadline."},
	},
	Exits: []Exit{lookAgain},
}, {
	Name: Deregister, Function: "deregister", SignsIn: true, Heartbeats: true, SkippedWhenLate: true,
	Comment:  "Takes the instance out of its load balancers, which then drain while the pods move.",
	Question: "May pods go?",
	Waits: []Wait{{
		"WaitForBalancers", "balancers first",
		"Waits for the balancers' lead time, for another healthy target, or for room in AWS's rate limit to find them all.",
	}},
	Exits: []Exit{{NeedsAttention, "timeout: fail"}, {Complete, "timeout: abandon"}, lookAgain},
}, {
	Name: EvictBatch, Function: "evict", SignsIn: true, Heartbeats: true,
	Comment:  "Evicts each pod as soon as its budget and its order allow.",
	Question: "Evictions sent?",
	Waits: []Wait{
		{WaitForPods, "pods remain", "Waits to look at the pods again, which an annotation, local data, a webhook or an error may keep."},
		{WaitForBudget, "budget has no room", "Waits for a PodDisruptionBudget to allow an eviction."},
		{WaitForReplicas, "replicas starting", "Waits for other replicas to be Ready and take requests, so that a pod can be spared."},
		{WaitForJobs, "work is running", "Waits for Jobs, and other pods that run to completion, to finish."},
		{WaitForRotation, "balancer's lag", "Waits until the load balancers send no more requests to the pods that were deregistered."},
	},
	Exits: []Exit{{NotifyBlocked, "blocked for long"}, {NeedsAttention, "timeout: fail"}, {Complete, "timeout: abandon"}, lookAgain},
}, {
	Name: CheckPods, Function: "checkpods", SignsIn: true, Heartbeats: true, SkippedWhenLate: true,
	Comment:  "Checks that the evicted pods have exited.",
	Question: "Pods gone?",
	Waits:    []Wait{{"WaitForExit", "pods stopping", "Waits for evicted pods to exit, within their grace period."}},
	Exits:    []Exit{{EvictBatch, "more to evict"}, {Deregister, "balancers to leave"}, lookAgain},
}, {
	Name: CheckVolumes, Function: "checkvolumes", SignsIn: true, Heartbeats: true, SkippedWhenLate: true,
	Comment:  "Checks that the volumes of the pods that left are detached.",
	Question: "Volumes free?",
	Waits:    []Wait{{"WaitForDetach", "still attached", "Waits for volumes to detach, so that their pods can start elsewhere."}},
	Exits:    []Exit{lookAgain},
}, {
	Name: CheckWorkloads, Function: "checkworkloads", SignsIn: true, Heartbeats: true, SkippedWhenLate: true,
	Comment:  "Checks that the workloads whose pods left are Ready elsewhere.",
	Question: "Running again?",
	Waits:    []Wait{{"WaitForWorkloads", "pods starting", "Waits for the new pods to be scheduled and Ready, and keeps the slot."}},
	Exits:    []Exit{lookAgain},
}, {
	Name: CheckELB, Function: "checkelb", SignsIn: true, Heartbeats: true, SkippedWhenLate: true,
	Comment:  "Checks that the load balancers have finished draining the instance.",
	Question: "Targets gone?",
	Waits:    []Wait{{"WaitForTargets", "still draining", "Waits for the load balancers' deregistration delay to end."}},
	Exits:    []Exit{{Deregister, "balancers to leave"}, lookAgain},
}, {
	Name: Verify, Function: "verify", SignsIn: true, Heartbeats: true,
	Comment:  "Reads the targets, the volumes, the pods and the Node afresh, and decides the outcome from that look alone.",
	Question: "All clear?",
	Waits:    []Wait{{"WaitForReads", "not all read", "Waits to repeat a read that failed, or that AWS's rate limit put off."}},
	Exits:    []Exit{{EvictBatch, "pods remain"}, {DeleteNode, "instance terminated"}, {ResolveNode, "something is back"}},
}, {
	Name: DeleteNode, Function: "deletenode", SignsIn: true, Optional: true,
	Comment:  "Deletes the Node of an instance that is terminated.",
	Question: "Node deleted?",
	Waits:    []Wait{{"WaitForDeletion", "not accepted", "Waits for the API server to accept the Node's deletion."}},
	Exits:    []Exit{lookAgain},
}, {
	Name: Observe, Function: "observe", SignsIn: true, Optional: true, Observes: true,
	Comment:  "Foresees what a drain would do, what would block it and what would go down, and changes nothing.",
	Question: "Foreseen?",
	Waits:    []Wait{{"WaitForCluster", "not all read", "Waits to repeat a read that failed."}},
	Exits:    []Exit{lookAgain},
}, {
	Name: Complete, Function: "complete", Observes: true,
	Comment:  "Releases the instance from the lifecycle hook, and writes the receipt.",
	Question: "Released?",
	Waits:    []Wait{{"WaitForAutoScaling", "not accepted", "Waits for Auto Scaling to accept the release."}},
	Exits:    []Exit{{NotifyHarm, "harm was done"}, {NotifyEnded, "trouble is over"}, lookAgain},
}}

// Notifications lists the Tasks that tell people something, and then go on whatever came of that.
var Notifications = []Notification{
	{NotifyBlocked, "blocked", "Tells the topic and the webhook that the drain is blocked.", WaitForPods, false},
	{NotifyHarm, "did harm", "Tells the topic and the webhook of forced pods, outages, losses and what has not landed.", Done, true},
	{NotifyEnded, "ended", "Tells the topic and the webhook that a drain which was reported as blocked or failed has ended.", Done, true},
}
