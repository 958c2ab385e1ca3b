package campaign

import (
	"context"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
)

// nodeLag is how long a Node may still show the boot before. Its next boot ID would otherwise pass for that of our own
// reboot, and the node would be back in service just as it went down.
const nodeLag = time.Minute

// holdGroup returns the campaign that is in the way, or "".
func (m *member) holdGroup(ctx context.Context) (string, error) {
	processes := processesToHold(m.Doc.Request)
	if m.group.Name == "" || processes == nil {
		return "", nil
	}
	m.holding = append(m.holding, m.Group)
	return m.once("hold "+m.Group, func() (string, error) { return m.hold(ctx, m.group, processes) })
}

// keepFromHealthChecks renews the hold of an instance that is down already, which a stop of the campaign has ended.
func (m *member) keepFromHealthChecks(ctx context.Context) error {
	_, err := m.holdGroup(ctx)
	return err
}

func (m *member) followDocument(ctx context.Context) (string, error) {
	document := m.Doc.Request.Run
	command, err := m.AWS.Command(ctx, m.InstanceID, m.Drain, m.Doc.Watch.Since.Add(-readLag))
	if err != nil {
		return "", err
	}
	if m.departure() == "" && !command.Ended && (command.ID != "" || m.Now().Sub(m.Since) < readLag) {
		return document + " to end", m.keepFromHealthChecks(ctx)
	}
	stale := m.Stale
	m.Enter(campaign.Drained, m.Now())
	m.Ran, m.Stale = command.Succeeded, stale || !command.Succeeded
	if command.Succeeded || stale || m.departure() != "" {
		return "", nil
	}
	what := fmt.Sprintf("%s ended as %q on node %s, which stays cordoned", document, command.Status, m.Node)
	return m.fail(failure.DocumentFailed, what,
		"remove the cause that `aws ssm list-command-invocations --details --command-id "+command.ID+"` gives")
}

func (m *member) followReboot(ctx context.Context) (string, error) {
	// A machine that has stopped is one that has not come back.
	if departure := m.departure(); departure != "" && m.instance.State != "stopping" && m.instance.State != "stopped" {
		return m.leave(ctx, departure)
	}
	lack, err := m.lackAfterReboot(ctx)
	switch timeout := m.Deployment.Launch.Timeout; {
	case err != nil:
		return "", err
	case lack == "" && m.Twice && m.Now().Sub(m.Since) < nodeLag:
		return "its Node to show whether it is rebooted a second time", m.keepFromHealthChecks(ctx)
	case lack == "":
		return m.returnToService(ctx)
	case m.Now().Sub(m.Since) < timeout.Std():
		return "its reboot: it " + lack, m.keepFromHealthChecks(ctx)
	default:
		if m.node != nil && m.node.Ready && m.node.BootID == m.BootID {
			// A redrive then reboots it again.
			m.Phase, m.Stale = campaign.Drained, true
		}
		return m.fail(failure.NodeNotBack, fmt.Sprintf("node %s is not back %s after its reboot: it %s", m.Node, timeout, lack),
			"read `aws ec2 get-console-output --instance-id "+m.InstanceID+"`, and repair or replace it")
	}
}

// lackAfterReboot says what keeps the node from taking pods, but for its cordon, or returns "".
func (m *member) lackAfterReboot(ctx context.Context) (string, error) {
	switch {
	case !m.instance.Up():
		return "is " + m.instance.State, nil
	case m.node == nil:
		return "has no Node", nil
	case m.node.BootID == m.BootID:
		return "has not booted again", nil
	}
	obstacles, err := m.kube.Obstacles(ctx, []*kube.Node{m.node}, m.group.Tags, func() ([]*kube.Node, error) { return nil, nil })
	if obstacle := obstacles[m.Node]; !obstacle.MayBeMeant() {
		return obstacle.Text, err
	}
	return "", err
}

// returnToService does not wait for the sweep, which would do the same within a minute.
func (m *member) returnToService(ctx context.Context) (string, error) {
	if err := m.kube.Unclaim(ctx, m.node, m.claim("")); err != nil {
		return "", err
	}
	var answer marks.Restored
	order := marks.RestoreOrder{InstanceID: m.InstanceID}
	if err := m.AWS.Invoke(ctx, config.FunctionName(m.Deployment.Name, "restore"), order, &answer); err != nil {
		return "", err
	}
	// Something else keeps it out, such as a person's cordon or AWS's maintenance, and would have without the campaign.
	if !answer.InService {
		m.Doc.Note("node " + m.Node + " has rebooted, and is not in service: " + answer.Finding)
	}
	m.node = nil
	return m.leave(ctx, "")
}
