package account

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// The states of an EC2 instance.
const (
	Pending      = "pending"
	Running      = "running"
	Stopping     = "stopping"
	Stopped      = "stopped"
	ShuttingDown = "shutting-down"
	Terminated   = "terminated"
)

// InstanceSpec describes an instance to add. Every field is optional.
type InstanceSpec struct {
	// Group names the Auto Scaling group. The instance gets its tags and joins its balancers.
	Group string
	// Warm puts the instance into the group's warm pool.
	Warm bool
	Spot bool
	// Protected is protection from scale-in.
	Protected bool
	Tags      map[string]string
	Type      string
	// Zone becomes one of the group's. By default it is the group's first.
	Zone string
	VPC  string
}

// Instance is a snapshot of an EC2 instance.
type Instance struct {
	ID, State       string
	Type, Zone, VPC string
	Spot            bool
	Tags            map[string]string
	// PrivateIP and PrivateDNS stay here when the instance dies. The API blanks them.
	PrivateIP, PrivateDNS string
	LaunchTime            time.Time
	// WentDown is when the instance last began to stop or shut down.
	WentDown time.Time
	// Group and LifecycleState are Auto Scaling's view. Both stay after the instance has left.
	Group, LifecycleState string
	// Replacement says that the group has launched it by itself.
	Replacement bool
	Protected   bool
	// TemplateVersion is that of its group's launch template, from 1.
	TemplateVersion int
	// Rebooting says that it is down, although EC2 calls it running. Reboots has the start of each.
	Rebooting bool
	Reboots   []time.Time
}

// ProviderID is how a Node refers to the instance.
func (i Instance) ProviderID() string { return "aws:///" + i.Zone + "/" + i.ID }

type instance struct {
	Instance
	// transitions counts changes of state, so that a timer can tell that it has been overtaken.
	transitions int
	unknown     bool
	bootFails   bool
	scheduled   map[string]scheduledEvent // by the ARN of the Health event
	group       *group
	move        *move
	lag         lag
	inServiceAt time.Time
}

func (i *instance) arn() string { return arn("ec2", "instance/"+i.ID) }

func (i *instance) dead() bool { return i.State == ShuttingDown || i.State == Terminated }

func (i *instance) snapshot() Instance {
	snapshot := i.Instance
	snapshot.Tags = maps.Clone(i.Tags)
	return snapshot
}

// AddInstance adds an instance that has been running for an hour. No hook or event tells of it.
func (a *Account) AddInstance(spec InstanceSpec) (Instance, error) {
	defer a.lock()()
	i, err := a.newInstance(spec)
	if err != nil {
		return Instance{}, err
	}
	i.State, i.LaunchTime = Running, time.Now().Add(-time.Hour).Truncate(time.Second)
	switch {
	case spec.Warm:
		i.State, i.LifecycleState = Stopped, warmedStopped
	case i.group != nil:
		a.putInService(i)
	}
	return i.snapshot(), nil
}

// Launch starts a new instance. In a group it passes through the launch hooks once it runs.
func (a *Account) Launch(spec InstanceSpec) (Instance, error) {
	defer a.lock()()
	i, err := a.newInstance(spec)
	if err != nil {
		return Instance{}, err
	}
	switch {
	case spec.Warm:
		a.launchInGroup(i, intoWarmPool)
	case i.group != nil:
		a.launchInGroup(i, intoGroup)
	default:
		a.start(i, func() {})
	}
	return i.snapshot(), nil
}

func (a *Account) newInstance(spec InstanceSpec) (*instance, error) {
	n := len(a.instances)
	ip := fmt.Sprintf("10.0.%d.%d", n/200, 10+n%200)
	i := &instance{scheduled: map[string]scheduledEvent{}, Instance: Instance{
		ID:         "i-0" + randomHex(16),
		Type:       cmp.Or(spec.Type, "m7g.large"),
		Zone:       cmp.Or(spec.Zone, Zone),
		VPC:        cmp.Or(spec.VPC, VPC),
		Spot:       spec.Spot,
		Protected:  spec.Protected,
		Tags:       map[string]string{},
		PrivateIP:  ip,
		PrivateDNS: "ip-" + strings.ReplaceAll(ip, ".", "-") + ".ec2.internal",
		Group:      spec.Group,
	}}
	if spec.Group != "" || spec.Warm {
		g, err := a.findGroup(spec.Group)
		if err != nil {
			return nil, err
		}
		i.Zone = cmp.Or(spec.Zone, g.ownZones()[0])
		g.enrol(i, spec.Warm)
	}
	maps.Copy(i.Tags, spec.Tags)
	a.instances[i.ID] = i
	return i, nil
}

// Instance returns an instance, even one that the API no longer knows, or the zero Instance.
func (a *Account) Instance(id string) Instance {
	defer a.lock()()
	if i := a.instances[id]; i != nil {
		return i.snapshot()
	}
	return Instance{}
}

// Stop stops a running instance. Its group does not replace it, as if health checks were suspended.
func (a *Account) Stop(id string) error {
	return a.withInstance(id, func(i *instance) error {
		if i.State != Running {
			return incorrectState(i)
		}
		a.stop(i, func() {})
		return nil
	})
}

// Start starts a stopped instance, which resets its launch time.
func (a *Account) Start(id string) error {
	return a.withInstance(id, func(i *instance) error {
		if i.State != Stopped {
			return incorrectState(i)
		}
		a.start(i, func() {})
		return nil
	})
}

// Terminate terminates an instance as the EC2 console does. No hook holds it: its group's
// termination hooks fire once it is dead.
func (a *Account) Terminate(id string) error {
	return a.withInstance(id, func(i *instance) error {
		a.terminate(i)
		return nil
	})
}

// LoseTags strips an instance of its tags, as EC2 does soon after its death.
func (a *Account) LoseTags(id string) error {
	return a.withInstance(id, func(i *instance) error {
		clear(i.Tags)
		return nil
	})
}

// Forget makes an instance unknown to EC2's API, as happens about an hour after its death.
func (a *Account) Forget(id string) error {
	return a.withInstance(id, func(i *instance) error {
		i.unknown = true
		return nil
	})
}

func (a *Account) withInstance(id string, f func(*instance) error) error {
	defer a.lock()()
	i := a.instances[id]
	if i == nil {
		return instanceNotFound(id)
	}
	return f(i)
}

func instanceNotFound(ids ...string) error {
	if len(ids) > 1 {
		return badRequest("InvalidInstanceID.NotFound", "The instance IDs '%s' do not exist", strings.Join(ids, ", "))
	}
	return badRequest("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", ids[0])
}

func incorrectState(i *instance) error {
	return badRequest("IncorrectInstanceState", "The instance '%s' is %s", i.ID, i.State)
}

func (a *Account) start(i *instance, then func()) {
	i.LaunchTime = time.Now().Truncate(time.Second)
	a.transition(i, Pending, Running, then)
}

func (a *Account) stop(i *instance, then func()) {
	i.WentDown = time.Now()
	a.transition(i, Stopping, Stopped, then)
}

func (a *Account) terminate(i *instance) {
	if i.dead() {
		return
	}
	i.WentDown = time.Now()
	a.transition(i, ShuttingDown, Terminated, func() { a.noticeDeath(i) })
}

func (a *Account) transition(i *instance, through, to string, then func()) {
	a.setState(i, through)
	begun := i.transitions
	a.after(a.options.TransitionTime, func() {
		if i.transitions == begun {
			a.setState(i, to)
			then()
		}
	})
}

func (a *Account) setState(i *instance, state string) {
	i.lag.previousState, i.State = i.State, state
	i.transitions++
	a.changes.Post(i.snapshot())
	a.emit("aws.ec2", "EC2 Instance State-change Notification", time.Now(), []string{i.arn()},
		wire.Object{"instance-id": i.ID, "state": state})
}
