package campaign

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const (
	// orderLife is how old the look behind an order may be when that is carried out.
	orderLife = 30 * time.Second
	// quickestReboot is less than any machine takes.
	quickestReboot = 5 * time.Second
)

// Batch is the nodes that go together. They share a zone and a policy.
type Batch struct {
	Members []Member `json:"members,omitempty"`
	Zone    string   `json:"zone,omitempty"`
	Policy  string   `json:"policy,omitempty"`
	// Waited says that a gate has held it since it was picked, and PassedAt is when the gates last let it through.
	Waited   bool      `json:"waited,omitempty"`
	PassedAt time.Time `json:"passedAt,omitzero"`
	// LookedAt is the time of the look behind the members' orders.
	LookedAt time.Time `json:"lookedAt,omitzero"`
	// Problem is the gravest of those that members have failed with. The others are seen through before it fails the campaign.
	Problem *failure.Failure `json:"problem,omitempty"`
}

// Phase is where a member is. It has none until its drain is started.
type Phase string

// The phases, in their order.
const (
	Draining    Phase = "draining"
	Drained     Phase = "drained"
	Running     Phase = "running the document"
	Rebooting   Phase = "rebooting"
	Terminating Phase = "terminating"
	Replacing   Phase = "being replaced"
)

// Member is one node of a batch.
type Member struct {
	InstanceID string `json:"instanceId"`
	Node       string `json:"node"`
	Group      string `json:"group,omitempty"`
	Karpenters bool   `json:"karpenters,omitempty"`

	Phase Phase     `json:"phase,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Drain names its execution, of which it has had so many Drains. The last ended at DrainedAt.
	Drain     string    `json:"drain,omitempty"`
	Drains    int       `json:"drains,omitempty"`
	DrainedAt time.Time `json:"drainedAt,omitzero"`
	// Order is the phase that a drained member is to enter. It may have done so unseen, since a step can die after its call.
	Order Phase `json:"order,omitempty"`
	// OrderedAt is the time of the look that gave its last order, at which the Node had this UID and BootID.
	OrderedAt time.Time `json:"orderedAt,omitzero"`
	UID       string    `json:"uid,omitempty"`
	BootID    string    `json:"bootId,omitempty"`
	// Twice says that its reboot may have been asked for twice.
	Twice bool `json:"twice,omitempty"`
	// Ran says that the document has succeeded.
	Ran bool `json:"ran,omitempty"`
	// Stale says that its drain is from before a redrive, and so proves nothing.
	Stale  bool `json:"stale,omitempty"`
	Failed bool `json:"failed,omitempty"`
}

// Enter moves the member to a phase.
func (m *Member) Enter(phase Phase, now time.Time) {
	m.Phase, m.Since, m.Order, m.Stale = phase, now, "", false
}

// Fail notes that a member cannot go on.
func (b *Batch) Fail(m *Member, problem *failure.Failure) {
	m.Failed = true
	if !b.HasCostANode() && (b.Problem == nil || costsANode(problem)) {
		b.Problem = problem
	}
}

// HasCostANode reports whether what follows a drain has failed on one member, and so is not to be done to the next.
func (b Batch) HasCostANode() bool { return b.Problem != nil && costsANode(b.Problem) }

func costsANode(problem *failure.Failure) bool {
	return problem.Name == failure.NodeNotBack || problem.Name == failure.DocumentFailed
}

// Has reports whether any member passes a test.
func (b Batch) Has(passes func(Member) bool) bool { return slices.ContainsFunc(b.Members, passes) }

// UnderWay reports whether something has been started for the member.
func (m Member) UnderWay() bool { return m.Phase != "" }

// Due reports whether the last look has given a member an order.
func (b Batch) Due(m Member) bool { return m.Order != "" && !m.Failed && m.OrderedAt.Equal(b.LookedAt) }

// OrdersStand reports whether the look behind them is still fresh.
func (b Batch) OrdersStand(now time.Time) bool { return now.Sub(b.LookedAt) <= orderLife }

// MayBeRepeating reports whether an earlier attempt may have rebooted a machine since the look, and the machine be up again.
func (b Batch) MayBeRepeating(now time.Time) bool { return now.Sub(b.LookedAt) > quickestReboot }

// Groups names those of the members.
func (b Batch) Groups() (groups []string) {
	for _, m := range b.Members {
		if m.Group != "" && !slices.Contains(groups, m.Group) {
			groups = append(groups, m.Group)
		}
	}
	return groups
}

func (b *Batch) redrive(now time.Time) {
	b.Problem, b.LookedAt = nil, time.Time{}
	for i := range b.Members {
		m := &b.Members[i]
		// A drain that is still running is followed, and one that has ended meanwhile is done again.
		m.Since, m.Failed, m.Drains, m.Stale = now, false, min(m.Drains, 1), m.UnderWay()
	}
}

// DrainOf returns the request for a member's drain. Its name follows from the batch's time, so a step that runs twice starts only one.
func (d *Document) DrainOf(m Member) trigger.Request {
	request := d.Request.Drain(m.Karpenters)
	request.InstanceID, request.Cluster, request.Time, request.By = m.InstanceID, d.Cluster, d.Batch.PassedAt, By(d.Name)
	return request
}

// Candidate is a node that is still to go.
type Candidate struct {
	Member
	Zone, Policy string
	// Slots is its policy's drain.maxConcurrent. A larger batch would cordon nodes only to queue them, past the campaign's gates.
	Slots int
}

func (c Candidate) goesWith(other Candidate) bool {
	return c.Zone == other.Zone && c.Policy == other.Policy && c.Karpenters == other.Karpenters
}

// Pick returns the next batch, of at most the given size. That is the first of the candidates whose window opens
// soonest, and those after it that can go with it.
func Pick(candidates []Candidate, size int, opensAt func(policy string) time.Time) Batch {
	opens := map[string]time.Time{}
	for _, c := range candidates {
		if _, known := opens[c.Policy]; !known {
			opens[c.Policy] = opensAt(c.Policy)
		}
	}
	first := slices.MinFunc(candidates, func(a, b Candidate) int { return opens[a.Policy].Compare(opens[b.Policy]) })
	batch := Batch{Zone: first.Zone, Policy: first.Policy}
	for _, c := range candidates {
		if c.goesWith(first) && len(batch.Members) < min(size, cmp.Or(first.Slots, size)) {
			batch.Members = append(batch.Members, c.Member)
		}
	}
	return batch
}

// BatchSize is one until a node has come through.
func (r Request) BatchSize(done, total int) int {
	if done == 0 {
		return 1
	}
	return min(r.Parallel.Of(total), LargestBatch)
}

// Batches returns those in which the candidates go if all is well, and every window is open.
func (r Request) Batches(candidates []Candidate) (batches []Batch) {
	for total := len(candidates); len(candidates) > 0; {
		batch := Pick(candidates, r.BatchSize(len(batches), total), func(string) time.Time { return time.Time{} })
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return slices.Contains(batch.Members, c.Member) })
		batches = append(batches, batch)
	}
	return batches
}

const (
	// closingMargin is for a drain to come to its first eviction, after its group's balancers and its replacement. One that has
	// not would wait for the next window, with its node cordoned.
	closingMargin = 10 * time.Minute
	// shortMargin is for the first half hour of a window, which may be all that it has. It is longer than a look at a refresh takes to come.
	shortMargin = 30 * time.Second
)

// OpensAt returns now if a campaign may start something, and otherwise when the next window opens.
func OpensAt(windows config.Windows, now time.Time) time.Time {
	open := func(at time.Time) bool { return windows.OpenFrom(at).Equal(at) }
	if !open(now) {
		return windows.OpenFrom(now)
	}
	margin := shortMargin
	if open(now.Add(-3 * closingMargin)) {
		margin = closingMargin
	}
	for at := now.Truncate(time.Minute).Add(time.Minute); at.Sub(now) <= margin; at = at.Add(time.Minute) {
		if !open(at) {
			return windows.OpenFrom(at)
		}
	}
	return now
}
