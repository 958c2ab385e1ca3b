package stage

// The Tasks that only a campaign has.
const (
	Plan         Name = "Plan"
	Gate         Name = "Gate"
	StartBatch   Name = "StartBatch"
	CheckBatch   Name = "CheckBatch"
	Finish       Name = "Finish"
	DeleteNodes  Name = "DeleteNodes"
	StartRefresh Name = "StartRefresh"
	CheckRefresh Name = "CheckRefresh"
	Soak         Name = "Soak"
)

// Its Waits that a step can ask for by name.
const (
	WaitForDrains      Name = "WaitForDrains"
	WaitForGoAhead     Name = "WaitForGoAhead"
	WaitForDocument    Name = "WaitForDocument"
	WaitForReboot      Name = "WaitForReboot"
	WaitForReplacement Name = "WaitForReplacement"
	WaitForRefresh     Name = "WaitForRefresh"
	WaitForGates       Name = "WaitForGates"
)

// The two functions of a campaign. Only the second may run a document, reboot or terminate, and it never talks to a cluster.
// The other stages share one, because the cluster-access role's trust policy has no room for a role for each.
const (
	CampaignFunction = "campaign"
	ActionFunction   = "campaignaction"
)

var (
	planAgain = Exit{Plan, "plan again"}
	giveUp    = Exit{NeedsAttention, "cannot go on"}
)

// Campaign lists the stages of a campaign. A batch is some nodes, or in a roll one group.
var Campaign = []Stage{{
	Name: Plan, Function: CampaignFunction, Then: Gate,
	Comment:  "Finds the nodes that are left, claims them, and picks the next batch.",
	Question: "A new batch?",
	Waits:    []Wait{{"WaitForCluster", "not all claimed", "Waits to claim more Nodes, or for the cluster and AWS to answer."}},
	Exits:    []Exit{{CheckBatch, "batch under way"}, {CheckRefresh, "refresh under way"}, {Complete, "nothing left"}, giveUp},
}, {
	Name: Gate, Function: CampaignFunction, Then: StartBatch,
	Comment:  "Checks the pause, the batch's windows and the alarms.",
	Question: "May it start?",
	Waits: []Wait{
		{WaitForResume, "paused", "Waits for the operator to end a pause, or to repeat a read that failed."},
		{WaitForDrainWindow, "window closed", "Sleeps until one of drain.windows opens."},
		{WaitForAlarms, "alarm firing", "Waits until no alarm of drain.alarms or of the campaign is firing."},
	},
	Exits: []Exit{planAgain, giveUp},
}, {
	Name: StartBatch, Function: CampaignFunction, Then: CheckBatch,
	Comment:  "Notes what runs on the batch's nodes, and starts their drains or prepares their group's refresh.",
	Question: "Drains started?",
	Waits:    []Wait{{"WaitForStart", "not yet", "Waits for another refresh of the group to end, or to repeat a call that failed."}},
	Exits:    []Exit{{StartRefresh, "a roll"}, planAgain, giveUp},
}, {
	Name: CheckBatch, Function: CampaignFunction, Then: CheckWorkloads,
	Comment:  "Looks at each node of the batch, and returns those that have rebooted to service.",
	Question: "Batch done?",
	Waits: []Wait{
		{WaitForDrains, "draining", "Waits for the batch's drains to end."},
		{WaitForGoAhead, "held back", "Waits with a drained node for the end of a pause, an alarm, or another campaign's hold on its group."},
		{WaitForDocument, "document running", "Waits for the SSM document to end on a drained node."},
		{WaitForReboot, "rebooting", "Waits until a node has booted again, and takes pods."},
		{WaitForReplacement, "terminating", "Waits until an instance is gone and, if it is replaced, the new one takes pods."},
	},
	Exits: []Exit{{Finish, "a node is drained"}, {DeleteNodes, "Karpenter's node"}, planAgain, giveUp},
}, {
	Name: Finish, Function: ActionFunction, Then: CheckBatch,
	Comment:  "Runs the document on, reboots or terminates each instance that was just seen to be drained.",
	Question: "Accepted?",
	Waits:    []Wait{{"WaitForAWS", "not accepted", "Waits to repeat a call that failed."}},
	Exits:    []Exit{planAgain, giveUp},
}, {
	Name: DeleteNodes, Function: CampaignFunction, Then: CheckBatch,
	Comment:  "Deletes each of Karpenter's Nodes that was just seen to be drained, so that Karpenter terminates it.",
	Question: "Nodes deleted?",
	Waits:    []Wait{{"WaitForDeletion", "not accepted", "Waits for the API server to accept a Node's deletion."}},
	Exits:    []Exit{planAgain, giveUp},
}, {
	Name: StartRefresh, Function: ActionFunction, Then: CheckRefresh,
	Comment:  "Starts the group's instance refresh.",
	Question: "Refresh started?",
	Waits:    []Wait{{"WaitForAutoScaling", "not accepted", "Waits for Auto Scaling to accept the refresh."}},
	Exits:    []Exit{planAgain, giveUp},
}, {
	Name: CheckRefresh, Function: CampaignFunction, Then: CheckWorkloads,
	Comment:  "Counts the refresh's drains, and suspends it for as long as a gate is closed.",
	Question: "Group rolled?",
	Waits: []Wait{
		{WaitForRefresh, "replacing", "Waits for the refresh to replace more instances."},
		{WaitForGates, "suspended", "Sleeps until a window opens, a pause ends or an alarm stops firing."},
	},
	Exits: []Exit{planAgain, giveUp},
}, {
	Name: CheckWorkloads, Function: CampaignFunction, Then: Soak,
	Comment:  "Checks that what ran on the batch's nodes runs again.",
	Question: "Running again?",
	Waits:    []Wait{{"WaitForWorkloads", "pods starting", "Waits for the new pods to be scheduled and Ready."}},
	Exits:    []Exit{planAgain, giveUp},
}, {
	Name: Soak, Function: CampaignFunction, Then: Complete,
	Comment:  "Lets the batch prove itself, with no alarm firing, before the next begins.",
	Question: "Last batch?",
	Waits:    []Wait{{"WaitForSoak", "soaking", "Waits for the soak to pass."}},
	Exits:    []Exit{{Plan, "next batch"}, {CheckWorkloads, "look once more"}, giveUp},
}, {
	Name: Complete, Function: CampaignFunction, Then: NotifyEnded,
	Comment:  "Takes the campaign's marks off, and sums it up.",
	Question: "Marks off?",
	Waits:    []Wait{{"WaitForMarks", "not accepted", "Waits to repeat a call that failed."}},
	Exits:    []Exit{planAgain, giveUp},
}}

// CampaignNotifications lists a campaign's. A rule tells of its failure.
var CampaignNotifications = []Notification{
	{NotifyEnded, "ended", "Tells the topic and the webhook what the campaign has done.", Done, true},
}

// OfCampaign is Named for a campaign.
func OfCampaign(name Name) Stage { return named(Campaign, name) }
