package campaign

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignplan"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

const batchPoll = 15 * time.Second

// waits holds the Wait for a member in each phase.
var waits = map[campaign.Phase]stage.Name{
	campaign.Draining: stage.WaitForDrains, campaign.Drained: stage.WaitForGoAhead, campaign.Running: stage.WaitForDocument,
	campaign.Rebooting: stage.WaitForReboot, campaign.Terminating: stage.WaitForReplacement, campaign.Replacing: stage.WaitForReplacement,
}

// member is one of the batch, and what has just been read of it.
type member struct {
	*campaign.Member
	*batchLook
	instance cloud.Instance
	group    asg.Group
	// node is nil if the instance has none.
	node *kube.Node
}

// batchLook is one look at a batch. It reads once what the members share.
type batchLook struct {
	*run
	instances map[string]cloud.Instance
	groups    map[string]asg.Group
	// answers holds those of the questions that were asked for a member, and have the same answer for the next.
	answers map[string]string
	// holding names the groups whose hold a member has asked for.
	holding []string
}

// checkBatch lets each member go at its own pace: one may be blocked until another is back.
func (r *run) checkBatch(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	look, err := r.lookAtBatch(ctx)
	if err != nil {
		return stage.Result{}, err
	}
	waiting, err := look.advanceAll(ctx)
	r.settle()
	if err == nil {
		err = r.letGo(ctx, look.groupsToHold()...)
	}
	switch b := d.Batch; {
	case err != nil:
		return stage.Result{}, err
	case b.Has(b.Due) && b.Members[0].Karpenters && d.Request.Then == campaign.Terminate:
		return stage.GoTo(stage.DeleteNodes, r.describeOrders()), nil
	case b.Has(b.Due):
		return stage.GoTo(stage.Finish, r.describeOrders()), nil
	case !waiting.IsZero():
		return waiting, nil
	case b.Problem != nil:
		return stage.Result{}, b.Problem
	case len(b.Members) > 0:
		return stage.GoTo(stage.Plan, r.describeBatch()+" may have pods"), nil
	default:
		return stage.GoOn(d.Progress()), nil
	}
}

func (r *run) lookAtBatch(ctx context.Context) (look *batchLook, err error) {
	b := &r.Doc.Batch
	look, b.LookedAt = &batchLook{run: r, groups: map[string]asg.Group{}, answers: map[string]string{}}, r.StartedAt
	var ids []string
	for _, m := range b.Members {
		ids = append(ids, m.InstanceID)
	}
	for _, name := range b.Groups() {
		look.groups[name], err = r.AWS.GroupWithMembers(ctx, name)
		if err != nil {
			return nil, err
		}
	}
	look.instances, err = r.AWS.Instances(ctx, ids)
	if err != nil {
		return nil, err
	}
	return look, r.signIn(ctx)
}

// advanceAll returns the result that waits for the first member which is not through, if there is one.
func (l *batchLook) advanceAll(ctx context.Context) (stage.Result, error) {
	b, now := &l.Doc.Batch, l.Now()
	var first stage.Result
	var others int
	for i := range b.Members {
		m := &b.Members[i]
		if m.Failed || !m.UnderWay() {
			continue
		}
		if !l.HasTime() {
			// The next look begins with those that this one has not reached.
			b.Members = slices.Concat(b.Members[i:], b.Members[:i])
			return stage.Repeat(now, "looking at "+l.describeBatch()), nil
		}
		switch awaited, err := l.advance(ctx, m); {
		case err != nil:
			return stage.Result{}, err
		case awaited == "":
		case first.IsZero():
			first = stage.Repeat(l.Doc.PollAt(batchPoll, now), "node "+display.Node(m.Node)+" waits for "+awaited).Via(waits[m.Phase])
		default:
			others++
		}
	}
	if others > 0 {
		first.Summary += fmt.Sprintf(", and %d more wait too", others)
	}
	return first, nil
}

// advance takes a member through as many phases as it has finished, and returns what it then waits for, or "".
func (l *batchLook) advance(ctx context.Context, of *campaign.Member) (awaited string, err error) {
	m := member{Member: of, batchLook: l, instance: l.instances[of.InstanceID], group: l.groups[of.Group]}
	for phase := campaign.Phase(""); m.Phase != phase && m.UnderWay() && !m.Failed && awaited == "" && err == nil; {
		phase = m.Phase
		// The Node is read after its drain was seen to end, or it would not show all that the drain did.
		if phase != campaign.Draining {
			if err := m.readNode(ctx); err != nil {
				return "", err
			}
		}
		awaited, err = map[campaign.Phase]func(context.Context) (string, error){
			campaign.Draining: m.followDrain, campaign.Drained: m.order, campaign.Running: m.followDocument,
			campaign.Rebooting: m.followReboot, campaign.Terminating: m.followTermination, campaign.Replacing: m.followReplacement,
		}[phase](ctx)
		if m.Phase != phase {
			l.Doc.MovedAt = l.Now()
		}
	}
	return awaited, err
}

func (m *member) readNode(ctx context.Context) (err error) {
	m.node, err = m.kube.Node(ctx, m.Node)
	// The name may be another instance's by now.
	if m.node != nil && cmp.Or(m.node.NamedInstance(), m.InstanceID) != m.InstanceID {
		m.node = nil
	}
	return err
}

// once asks a question only for the first member that has it.
func (l *batchLook) once(question string, ask func() (string, error)) (string, error) {
	if answer, asked := l.answers[question]; asked {
		return answer, nil
	}
	answer, err := ask()
	if err == nil {
		l.answers[question] = answer
	}
	return answer, err
}

// departure says how the instance is going or has gone, or returns "".
func (m *member) departure() string {
	if m.node != nil && m.node.Deleted {
		return "is being deleted"
	}
	if m.node != nil && slices.ContainsFunc(m.node.Marks.Claims, func(c marks.Claim) bool {
		return !c.Trigger.Traits().AlreadyDown && c.UnderNotice(m.instance.LaunchedAt, m.node.BootID, m.Now())
	}) {
		return "is being taken by AWS"
	}
	return campaignplan.Departure(m.instance, m.group.Member(m.InstanceID))
}

// leave takes our marks off, and counts the node as done or, with a reason, as passed by.
func (m *member) leave(ctx context.Context, passedBy string) (string, error) {
	if m.node != nil {
		if err := m.kube.Unclaim(ctx, m.node, m.claim("")); err != nil {
			return "", err
		}
	}
	if passedBy != "" {
		m.Doc.PassBy(m.InstanceID, passedBy)
	} else {
		m.Doc.Done(m.InstanceID)
	}
	m.Enter("", m.Now())
	return "", nil
}

// fail adds the way to do without the node to the fix.
func (m *member) fail(name failure.Name, what, fix string) (string, error) {
	m.Doc.Batch.Fail(m.Member, failure.New(name, what, fix+", or annotate the Node "+marks.AnnotationSkip+"=true"))
	return "", nil
}

// groupsToHold names those with an instance that is down, or about to be.
func (l *batchLook) groupsToHold() []string {
	groups := l.holding
	for _, m := range l.Doc.Batch.Members {
		if !m.Failed && (m.Order != "" || m.Phase == campaign.Running || m.Phase == campaign.Rebooting) {
			groups = append(groups, m.Group)
		}
	}
	return groups
}

func (r *run) describeOrders() string {
	var names []string
	for _, m := range r.Doc.Batch.Members {
		if r.Doc.Batch.Due(m) {
			names = append(names, display.Node(m.Node))
		}
	}
	return "drained, and still cordoned: " + strings.Join(names, ", ")
}
