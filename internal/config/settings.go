// Package config holds the settings: their keys, defaults and validation, and the reader of
// drainer.yaml. The doc tags are the source of the settings page and of the JSON Schema.
//
//nolint:lll // A tag cannot be wrapped.
package config

import (
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Settings is everything that a user can choose.
type Settings struct {
	Mode             Mode          `json:"mode,omitempty" doc:"With observe the stack changes nothing, and only records what each drain would have done."`
	Clusters         []Cluster     `json:"clusters,omitempty" doc:"The clusters to serve."`
	DiscoverClusters bool          `json:"discoverClusters,omitempty" doc:"Also serve every EKS cluster in the region that has let the cluster-access role in."`
	ClusterRoleARN   string        `json:"clusterRoleArn,omitempty" doc:"A cluster-access role of your own, in place of the one that the stack makes."`
	Network          Network       `json:"network,omitzero" doc:"Where the functions that talk to a cluster run."`
	Drain            Drain         `json:"drain" doc:"How pods leave."`
	Volumes          Volumes       `json:"volumes" doc:"The wait for volumes."`
	LoadBalancers    LoadBalancers `json:"loadBalancers" doc:"Which balancers to leave, and the wait for them."`
	Events           Events        `json:"events" doc:"What each trigger does."`
	Steps            Steps         `json:"steps,omitzero" doc:"Lambda functions of your own that each drain calls."`
	Policies         []Policy      `json:"policies,omitempty" doc:"Other values for some instances. The first policy that matches an instance overrides the stack's values, and the action tags override both."`
	Hooks            Hooks         `json:"hooks" doc:"Which groups are held by a termination hook."`
	Launch           Launch        `json:"launch" doc:"The launch hook."`
	Refresh          Refresh       `json:"refresh,omitzero" doc:"Instance refreshes of the hooked groups, whoever starts them."`
	Campaigns        Campaigns     `json:"campaigns,omitzero" doc:"What campaigns may do to instances."`
	Notify           Notify        `json:"notify" doc:"Notifications."`
	Existing         Existing      `json:"existing,omitzero" doc:"What is in the account already, so that the stack uses it and does not fail to make it. Never list what the stack itself made: the next deploy would delete it."`
	LogRetentionDays int           `json:"logRetentionDays" doc:"Days to keep logs; a value that CloudWatch Logs offers."`
}

// Cluster names a cluster and says how to sign in to it.
type Cluster struct {
	Name             string `json:"name" doc:"The name in the cluster tags of its instances. For EKS, the cluster's name."`
	Access           Access `json:"access" doc:"How the functions sign in."`
	Endpoint         string `json:"endpoint,omitempty" doc:"For iam-authenticator: the API server's https URL."`
	CA               string `json:"ca,omitempty" doc:"For iam-authenticator: the API server's CA, as PEM or base64 of PEM."`
	ClusterID        string `json:"clusterId,omitempty" doc:"For iam-authenticator: the authenticator's cluster ID, if it is not the name."`
	KubeconfigSecret string `json:"kubeconfigSecret,omitempty" doc:"For kubeconfig: name or ARN of the Secrets Manager secret that contains it."`
}

// Network places functions in a VPC.
type Network struct {
	Subnets        []string `json:"subnets,omitempty" doc:"Private subnets from which the API server can be reached."`
	SecurityGroups []string `json:"securityGroups,omitempty" doc:"The functions' security groups. Each named EKS cluster gets a rule that lets the first in on port 443."`
}

// Drain tunes eviction.
type Drain struct {
	Timeout             Duration  `json:"timeout" doc:"How long a voluntary drain waits for pods that are blocked. It runs only while one is."`
	OnTimeout           OnTimeout `json:"onTimeout" doc:"What happens then: keep the instance for a redrive, delete the remaining pods, or complete the hook with ABANDON."`
	HoldFor             Duration  `json:"holdFor" doc:"How long a failed drain keeps its instance before a final drain releases it. The default is as long as the hook allows."`
	MaxConcurrent       int       `json:"maxConcurrent" doc:"How many voluntary drains evict at a time in one cluster. Slots go in order of arrival, and a drain that is only blocked gives its slot up."`
	StuckAfter          Duration  `json:"stuckAfter" doc:"How long past its grace period a terminating pod is waited for. It also bounds the wait for a broken kubelet."`
	KeepServing         Duration  `json:"keepServing" doc:"How long in all a drain waits for its replacement Node and for other replicas, before that counts against the timeout. It also bounds the wait for the moved pods to be Ready. With 0s a drain waits for none of these, and does not keep a balancer's last healthy target."`
	ReplaceFirst        bool      `json:"replaceFirst" doc:"Start a Deployment's new pod before its last Ready one goes, wherever the manifest for that is applied. It is off by default where keepServing is 0s. The pod annotation node-drainer/replace-first overrides it."`
	OutOfRotation       bool      `json:"outOfRotation" doc:"Stop new requests from reaching a pod that a Service selects before it is told to stop, wherever the manifest for that is applied. The pod annotation node-drainer/out-of-rotation overrides it."`
	ProxyLag            Duration  `json:"proxyLag" doc:"How long the cluster's proxies get to act on a change of a Service's endpoints. kube-proxy needs about a second. Raise it for an ingress controller or a mesh that is slower, and does not retry."`
	HonorSafeToEvict    bool      `json:"honorSafeToEvict,omitempty" doc:"Let the cluster-autoscaler's safe-to-evict: false protect a pod."`
	WaitForJobs         bool      `json:"waitForJobs" doc:"Let pods that run once, such as those of Jobs, finish in a voluntary drain, as long as the timeout allows."`
	WaitForJobsOnNotice bool      `json:"waitForJobsOnNotice,omitempty" doc:"Let them run on through a spot notice too, until only their grace period is left. It is on by default where you write waitForJobs: true."`
	DiscardLocalData    bool      `json:"discardLocalData,omitempty" doc:"Let a termination take a pod whose PersistentVolume is on the instance's own disks, and with it that data."`
	Alarms              []string  `json:"alarms,omitempty" doc:"Names of CloudWatch alarms. While one is firing, missing or unreadable, voluntary drains evict nothing."`
	Windows             Windows   `json:"windows,omitempty" doc:"When voluntary drains may begin to evict. With none, that is always."`
}

// Volumes bounds the wait for VolumeAttachments.
type Volumes struct {
	MaxWait Duration `json:"maxWait" doc:"The longest wait for volumes to detach. With 0s there is no wait, and the receipt names any that is still attached."`
}

// LoadBalancers says where to look for an instance.
type LoadBalancers struct {
	Search       bool     `json:"search" doc:"Search the balancers that are tagged as the cluster's."`
	TargetGroups []string `json:"targetGroups,omitempty" doc:"Names or ARNs of target groups to leave, whatever their tags."`
	Classic      []string `json:"classic,omitempty" doc:"Names of classic balancers to leave, whatever their tags."`
	LeadTime     Duration `json:"leadTime" doc:"Time between deregistration and the first eviction of a voluntary drain, and of an involuntary one that has time to spare."`
	MaxWait      Duration `json:"maxWait" doc:"The longest wait for targets to drain."`
	ALBLag       Duration `json:"albLag" doc:"How long an Application or Classic Load Balancer may send new requests to a target that was deregistered. A pod behind one is told to stop after that."`
	NLBLag       Duration `json:"nlbLag" doc:"The same for a Network Load Balancer."`
}

// Events maps each trigger to an action.
type Events struct {
	Termination         Action   `json:"termination" doc:"The termination hook: scale-in, refresh, zone rebalance, warm pool, root volume replacement."`
	Spot                Action   `json:"spot" doc:"A spot interruption notice."`
	CapacityReservation Action   `json:"capacityReservation" doc:"A capacity reservation interruption warning."`
	Rebalance           Action   `json:"rebalance" doc:"A rebalance recommendation."`
	StateChange         Action   `json:"stateChange" doc:"An instance that is stopping, stopped, shutting down or terminated."`
	Maintenance         Action   `json:"maintenance" doc:"An event that EC2 has scheduled, such as a reboot or a retirement."`
	MaintenanceLeadTime Duration `json:"maintenanceLeadTime" doc:"How long before the maintenance window the action starts."`
	RestoreAfter        Duration `json:"restoreAfter" doc:"How long after a rebalance recommendation an instance that still runs returns to service."`
	DeleteNode          bool     `json:"deleteNode" doc:"Delete the Node of an instance that was terminated without a finished drain."`
}

// Hooks selects groups and describes their termination hook.
type Hooks struct {
	Name              string   `json:"name,omitempty" doc:"The name of a termination hook that you manage yourself. The stack then installs none."`
	HeartbeatTimeout  Duration `json:"heartbeatTimeout" doc:"Heartbeat timeout of the hook that the stack installs. A hook lasts 100 of these, or 48h."`
	Groups            []string `json:"groups,omitempty" doc:"Hook only the groups with these names."`
	Tag               string   `json:"tag,omitempty" doc:"Hook only the groups with this tag, written KEY or KEY=VALUE."`
	ManagedNodeGroups bool     `json:"managedNodeGroups,omitempty" doc:"Also hook the groups of EKS managed node groups."`
}

// Launch holds new instances until their Node takes pods.
type Launch struct {
	Enabled bool     `json:"enabled,omitempty" doc:"Hold each new instance until its Node takes pods."`
	Timeout Duration `json:"timeout" doc:"How long a new instance has to become a Node that takes pods."`
}

// Refresh tunes the help that an instance refresh gets.
type Refresh struct {
	MarkNodes bool      `json:"markNodes" doc:"While a refresh runs, steer pods away from the Nodes that it will replace, and keep its new Nodes from the cluster-autoscaler's scale-down."`
	OnFailure OnFailure `json:"onFailure" doc:"What becomes of a refresh when a drain fails, moved pods do not run again, or a new instance takes no pods. One that drainctl roll started is always cancelled."`
}

// Campaigns holds the rights that only campaigns need.
type Campaigns struct {
	Allow     []Right  `json:"allow,omitempty" doc:"Any of reboot, run and terminate. The stack has none of these rights unless it is listed. A roll by a campaign needs terminate."`
	NodeRoles []string `json:"nodeRoles,omitempty" doc:"ARNs of the roles in your launch templates' instance profiles. Auto Scaling lets the stack name a template's version only if it may pass that role."`
}

// Allows reports whether any of the rights is listed.
func (c Campaigns) Allows(rights ...Right) bool {
	return slices.ContainsFunc(rights, func(right Right) bool { return slices.Contains(c.Allow, right) })
}

// Notify tunes notifications.
type Notify struct {
	WebhookSecret string   `json:"webhookSecret,omitempty" doc:"Name or ARN of a Secrets Manager secret that contains a Slack-compatible webhook URL."`
	BlockedAfter  Duration `json:"blockedAfter" doc:"How long a drain is blocked before it says so."`
}

// Existing names what the stack would otherwise make. A list that is written, even an empty one,
// says that the user has looked, and so ends the warning about it.
type Existing struct {
	AccessEntries []string `json:"accessEntries,omitempty" doc:"Clusters that have an access entry for the cluster-access role. It must give the group node-drainer."`
	IngressRules  []string `json:"ingressRules,omitempty" doc:"Clusters whose security group lets the first of network.securityGroups in on port 443."`
	LogGroups     []string `json:"logGroups,omitempty" doc:"functions for /aws/lambda/STACK, and stateMachines for /aws/vendedlogs/states/STACK. They keep their own retention, and outlive the stack."`
}

// The values of Existing.LogGroups.
const (
	FunctionLogs     = "functions"
	StateMachineLogs = "stateMachines"
)

// Defaults returns the settings of an empty file.
func Defaults() Settings {
	return Settings{
		Mode: Act,
		Drain: Drain{
			Timeout: Duration(time.Hour), OnTimeout: Fail, HoldFor: Duration(timing.LongestHook),
			MaxConcurrent: 10, StuckAfter: Duration(time.Minute), KeepServing: Duration(10 * time.Minute),
			ReplaceFirst: true, WaitForJobs: true, OutOfRotation: true, ProxyLag: Duration(2 * time.Second),
		},
		Volumes: Volumes{MaxWait: Duration(2 * time.Minute)},
		LoadBalancers: LoadBalancers{
			Search: true, MaxWait: Duration(65 * time.Minute), ALBLag: Duration(15 * time.Second), NLBLag: Duration(150 * time.Second),
		},
		Events: Events{
			Termination: ActionDrain, Spot: ActionDrain, CapacityReservation: ActionDrain,
			Rebalance: ActionIgnore, StateChange: ActionDrain, Maintenance: ActionDrain,
			MaintenanceLeadTime: Duration(time.Hour), RestoreAfter: Duration(time.Hour), DeleteNode: true,
		},
		Hooks:            Hooks{HeartbeatTimeout: Duration(30 * time.Minute)},
		Launch:           Launch{Timeout: Duration(15 * time.Minute)},
		Refresh:          Refresh{MarkNodes: true, OnFailure: Cancel},
		Notify:           Notify{BlockedAfter: Duration(5 * time.Minute)},
		LogRetentionDays: 30,
	}
}

// Observes reports whether the stack must change nothing.
func (s Settings) Observes() bool { return s.Mode == Observe }

// Group returns the Kubernetes group in which clusters should see the stack's identity.
func (s Settings) Group() string {
	if s.Observes() {
		return ObserverGroup
	}
	return KubernetesGroup
}

// Cluster returns how to reach the named cluster, and whether it may be served at all.
func (s Settings) Cluster(name string) (Cluster, bool) {
	for _, cluster := range s.Clusters {
		if cluster.Name == name {
			return cluster, true
		}
	}
	return Cluster{Name: name, Access: Discovered}, s.DiscoverClusters && name != ""
}

// IsEKS reports whether EKS knows the cluster's endpoint and CA.
func (c Cluster) IsEKS() bool {
	return c.Access != IAMAuthenticator && c.Access != Kubeconfig
}
