package campaign

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// leavePatience is how long an empty instance gets to go. Its group's balancers may take an hour, and other parties' hooks come after them.
const leavePatience = 2 * time.Hour

func (m *member) followTermination(ctx context.Context) (string, error) {
	member, awaited, fix := m.group.Member(m.InstanceID), "", ""
	switch {
	case m.Karpenters && m.node != nil:
		awaited, fix = "Karpenter to terminate it", "read Karpenter's log"
	case !m.Karpenters && member.ID != "" && !member.Retained():
		awaited, fix = "its group to terminate it", "find which hook holds it, beginning with `drainctl show "+m.InstanceID+"`"
	case m.Karpenters || m.Doc.Request.Decrement:
		return m.leave(ctx, "")
	default:
		m.Enter(campaign.Replacing, m.Now())
		return "", nil
	}
	if m.Now().Sub(m.Since) < leavePatience {
		return awaited, nil
	}
	return m.fail(failure.NodeNotBack, fmt.Sprintf("node %s has waited %s for %s", m.Node, display.Span(leavePatience), awaited), fix)
}

func (m *member) followReplacement(ctx context.Context) (string, error) {
	lack, err := m.once(fmt.Sprint("replacement ", m.Group, m.OrderedAt), func() (string, error) { return m.lackOfReplacement(ctx) })
	switch timeout := m.Deployment.Launch.Timeout; {
	case err != nil:
		return "", err
	case lack == "":
		return m.leave(ctx, "")
	case m.Now().Sub(m.Since) < timeout.Std():
		return "its replacement: " + lack, nil
	default:
		m.Doc.Batch.Fail(m.Member, failure.New(failure.NodeNotBack,
			fmt.Sprintf("node %s has no replacement after %s: %s", m.Node, timeout, lack),
			"read the activities of group "+m.Group+", and repair its launch template or image"))
		return "", nil
	}
}

// lackOfReplacement returns "" once the group has all that it wants, and each instance that it has launched since takes pods.
// Nothing says which of those is in whose place.
func (m *member) lackOfReplacement(ctx context.Context) (string, error) {
	if !m.group.Full() {
		return "group " + m.Group + " is short of its desired capacity", nil
	}
	inService := m.group.IDs(func(member asg.Member) bool { return member.State == asg.InService })
	instances, err := m.AWS.Instances(ctx, inService)
	if err != nil {
		return "", err
	}
	fresh := slices.DeleteFunc(slices.Clone(inService), func(id string) bool {
		launchedAt := instances[id].LaunchedAt
		return !launchedAt.IsZero() && launchedAt.Before(m.OrderedAt.Add(-timing.ClockSlack))
	})
	nodes, err := m.reader().Find(ctx, inService)
	if err != nil {
		return "", err
	}
	var newer, older []*kube.Node
	names := map[string]string{}
	for _, node := range nodes {
		names[node.InstanceID] = node.Node
		if slices.Contains(fresh, node.InstanceID) {
			newer = append(newer, node.Object)
		} else {
			older = append(older, node.Object)
		}
	}
	obstacles, err := m.kube.Obstacles(ctx, newer, m.group.Tags, func() ([]*kube.Node, error) { return older, nil })
	for _, id := range fresh {
		if names[id] == "" {
			return id + " has not joined the cluster", err
		} else if obstacle := obstacles[names[id]]; obstacle.Exists() {
			return "the Node of " + id + " " + obstacle.Text, err
		}
	}
	return "", err
}
