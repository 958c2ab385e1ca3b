// Package account stands in for one AWS account in one region. An Account is an http.Handler that
// the unmodified SDKs and CLI reach through AWS_ENDPOINT_URL: it verifies their signatures, applies
// IAM policies and logs each call. Its Go methods play AWS's own side: they launch and reclaim
// instances, and tell what became of hooks and targets.
//
// One lock guards all state. Exported methods take it, and return copies.
package account

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/outbox"
)

// Where every Account claims to be.
const (
	Partition = "aws"
	ID        = "111122223333"
	Region    = "us-east-1"
	// Zone and VPC hold whatever names no other.
	Zone = Region + "a"
	VPC  = "vpc-0a1b2c3d4e5f60718"
)

// Options configure an Account. The zero value is usable.
type Options struct {
	// OnEvent receives each EventBridge event as JSON, in order, and never under the account's lock.
	OnEvent func(event []byte)
	// OnInstanceState learns of each change of an instance's EC2 state, in the same way.
	OnInstanceState func(Instance)
	// OnPublish learns of each message that is published to a topic, in the same way.
	OnPublish func(Notification)
	// SessionLifetime, if set, replaces the duration that AssumeRole was asked for.
	SessionLifetime time.Duration
	// TransitionTime is how long an instance is pending, stopping or shutting down. Default 1 s.
	TransitionTime time.Duration
	// LaunchesReplacements has groups make up for what they lack of their desired capacity. Without it
	// their Launch process is suspended.
	LaunchesReplacements bool
	Refresh              RefreshOptions
	// RebootTime is how long an instance is down for a reboot, by default twice TransitionTime. Its group replaces one
	// that has been down for UnhealthyAfter, by default two minutes.
	RebootTime, UnhealthyAfter time.Duration
	// ELBDescribes throttles ELB's Describe calls. The default is AWS's: burst 40, 10 a second.
	ELBDescribes Rate
	// EC2Describes throttles EC2's Describe calls. The default is no limit.
	EC2Describes Rate
	// TargetTiming and DeregistrationDelay are those of the groups that CreateTargetGroup makes.
	TargetTiming        Timing
	DeregistrationDelay time.Duration
}

// Account is one isolated account and region.
type Account struct {
	options Options
	done    chan struct{}
	events  outbox.Outbox[[]byte]
	changes outbox.Outbox[Instance]
	notices outbox.Outbox[Notification]

	mu      sync.Mutex
	closed  bool
	timers  map[*time.Timer]bool
	mounts  map[string]http.Handler
	buckets map[string]*bucket
	faults  func(Call) Fault
	calls   []*Call
	emitted map[string]bool
	// shortPages is what SetShortPages has set.
	shortPages bool

	admin    *session
	roles    map[string]*role
	sessions map[string]*session
	grants   map[grantKey]bool

	instances    map[string]*instance
	maintenance  map[string]Maintenance
	groups       map[string]*group
	actions      []*action
	targetGroups map[string]*targetGroup
	classics     map[string]*classicBalancer
	// addresses holds the zone of each address that is known to be in the VPC.
	addresses map[string]string

	clusters map[string]Cluster
	access   map[string]*clusterAccess
	signIns  []SignIn

	alarms     map[string]alarm
	documents  map[string]Document
	commands   []*Command
	parameters map[string]parameter
	// parametersDeleted has the time of each name's last deletion.
	parametersDeleted map[string]time.Time
	// subscribers counts the confirmed subscriptions of each topic.
	subscribers map[string]int
	secrets     map[string]*secret
	topics      map[string][]Notification
	queues      map[string][]*queued
	logGroups   map[string][]LogEvent
}

// New returns an empty account. Close it when done.
func New(options Options) *Account {
	options.TransitionTime = cmp.Or(options.TransitionTime, time.Second)
	a := &Account{
		options: options,
		done:    make(chan struct{}),
		events:  outbox.Outbox[[]byte]{Receiver: options.OnEvent},
		changes: outbox.Outbox[Instance]{Receiver: options.OnInstanceState},
		notices: outbox.Outbox[Notification]{Receiver: options.OnPublish},
		timers:  map[*time.Timer]bool{},
		mounts:  map[string]http.Handler{},
		buckets: map[string]*bucket{
			"elasticloadbalancing": {Rate: cmp.Or(options.ELBDescribes, Rate{Burst: 40, PerSecond: 10})},
			"ec2":                  {Rate: cmp.Or(options.EC2Describes, Unlimited)},
			"monitoring":           {Rate: Rate{Burst: 9, PerSecond: 9}},
		},
		emitted:      map[string]bool{},
		roles:        map[string]*role{},
		sessions:     map[string]*session{},
		grants:       map[grantKey]bool{},
		instances:    map[string]*instance{},
		maintenance:  map[string]Maintenance{},
		groups:       map[string]*group{},
		targetGroups: map[string]*targetGroup{},
		classics:     map[string]*classicBalancer{},
		addresses:    map[string]string{},
		clusters:     map[string]Cluster{},
		access:       map[string]*clusterAccess{},
		parameters:   map[string]parameter{},
		alarms:       map[string]alarm{},
		documents:    map[string]Document{PatchDocument: {Name: PatchDocument}, shellDocument: {Name: shellDocument}},

		parametersDeleted: map[string]time.Time{},
		subscribers:       map[string]int{},
		secrets:           map[string]*secret{},
		topics:            map[string][]Notification{},
		queues:            map[string][]*queued{},
		logGroups:         map[string][]LogEvent{},
	}
	a.admin = a.newSession(nil, "admin")
	return a
}

// Close stops the account's timers and callbacks, and ends the delays of calls in flight.
func (a *Account) Close() {
	defer a.lock()()
	if a.closed {
		return
	}
	a.closed = true
	close(a.done)
	for timer := range a.timers {
		timer.Stop()
	}
	a.events.Close()
	a.changes.Close()
	a.notices.Close()
}

// lock takes the account's lock and returns its release, for use as `defer a.lock()()`.
func (a *Account) lock() (unlock func()) {
	a.mu.Lock()
	return a.mu.Unlock
}

// after runs f under the lock once d has passed. There is no cancelling: f checks whether it is
// still wanted.
func (a *Account) after(d time.Duration, f func()) {
	if a.closed {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		defer a.lock()()
		delete(a.timers, timer)
		if !a.closed {
			f()
		}
	})
	a.timers[timer] = true
}

func arn(service, resource string) string {
	return fmt.Sprintf("arn:%s:%s:%s:%s:%s", Partition, service, Region, ID, resource)
}

func randomHex(digits int) string {
	random := make([]byte, digits)
	rand.Read(random)
	return hex.EncodeToString(random)[:digits]
}

func newUUID() string {
	return fmt.Sprintf("%s-%s-4%s-8%s-%s", randomHex(8), randomHex(4), randomHex(3), randomHex(3), randomHex(12))
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func sortedValues[V any](m map[string]V) []V {
	return convert(sortedKeys(m), func(key string) V { return m[key] })
}

func convert[T, U any](items []T, f func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = f(item)
	}
	return converted
}

// keep returns the items that are wanted, in a new slice.
func keep[T any](items []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !wanted(item) })
}

// copyTags returns a copy that can be written to even if tags is nil.
func copyTags(tags map[string]string) map[string]string {
	copied := map[string]string{}
	maps.Copy(copied, tags)
	return copied
}
